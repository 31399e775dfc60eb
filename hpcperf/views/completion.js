// A text box that completes the word at the cursor. Names are only ever set as text.
const MOST = 8

export function render({model}) {
  const box = document.createElement("div"), input = document.createElement("input"), list = document.createElement("ul")
  Object.assign(input, {type: "text", placeholder: model.placeholder, value: model.value, spellcheck: false, autocomplete: "off"})
  input.setAttribute("aria-label", "Question")
  list.setAttribute("role", "listbox")
  box.append(input, list)
  let matches = [], chosen = -1, from = 0

  const show = () => list.replaceChildren(...matches.map(([name, kind], index) => {
    const item = document.createElement("li"), hint = document.createElement("small")
    hint.textContent = kind
    item.append(name, hint)
    item.setAttribute("role", "option")
    item.setAttribute("aria-selected", index == chosen)
    item.onmousedown = (event) => { event.preventDefault(); accept(index) }
    return item
  }))

  const close = () => { matches = []; chosen = -1; show() }

  const accept = (index) => {
    const [name, , isValue] = matches[index], isQuery = /^\s*select\b/i.test(input.value)
    const isPlain = /^[\p{L}_][\p{L}\p{N}_.]*$/u.test(name), mark = isValue ? "'" : '"'
    const text = (isQuery && isValue) || !isPlain ? mark + name.replaceAll(mark, mark + mark) + mark : name
    input.setRangeText(text, from, input.selectionStart, "end")
    close()
  }

  input.oninput = () => {
    const word = input.value.slice(0, input.selectionStart).match(/['"]?[^\s(),'"=]*$/)[0]
    const typed = word.replace(/^['"]/, "").toLowerCase()
    from = input.selectionStart - word.length
    const place = ([name]) => name.toLowerCase().indexOf(typed)
    const found = typed.length < 2 ? [] : model.names.filter((entry) => place(entry) == 0 || (typed.length > 3 && place(entry) > 0))
    matches = found.sort((a, b) => Math.sign(place(a)) - Math.sign(place(b)) || a[0].length - b[0].length).slice(0, MOST)
    chosen = -1
    show()
  }

  input.onkeydown = (event) => {
    const move = {ArrowDown: 1, ArrowUp: -1}[event.key]
    if (move && matches.length) {
      chosen = (Math.max(chosen, move < 0 ? 0 : -1) + move + matches.length) % matches.length
      show()
    } else if ((event.key == "Tab" && matches.length) || (event.key == "Enter" && chosen >= 0)) {
      accept(Math.max(chosen, 0))
    } else if (event.key == "Enter" || event.key == "Escape") {
      close()
      if (event.key == "Enter") model.value = input.value
    } else {
      event.stopPropagation() // or JupyterLab takes the key for a command
      return
    }
    event.preventDefault()
    event.stopPropagation()
  }
  input.onblur = close
  model.on("value", () => { input.value = model.value })
  return box
}
