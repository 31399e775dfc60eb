"""The examples of the README and the manual run, and their links and flags exist. See docs/contributing.md."""

import contextlib
import doctest
import os
import re
import shlex
import shutil
import sys
import tomllib
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import click
import pytest
import rdflib
from click.testing import CliRunner
from manual_files import WRITERS
from markdown_it import MarkdownIt

import hpcperf
from hpcperf.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARKDOWN = MarkdownIt().enable("table")

#: How the examples start that no test can run, and why. They are only parsed.
NOT_RUN = {
    "make ": "it is how the tests are run",
    ".venv/bin/python tests/fuzz.py": "it takes minutes; test_fuzz.py runs fewer rounds",
    "pip install": "it installs",
    "conda ": "it installs",
    "hpcperf serve": "it serves until interrupted",
    "sudo hpcperf power": "it needs root and cpufreq",
    "hpcperf record site.zarr --power-socket": "it needs the power daemon and MPI",
    'hpcperf ask site.zarr "SELECT mean(cpu_frequency_limit)': "it asks about that recording",
    "hpcperf record site.zarr --run cg": "it runs in the background, on MPI",
    "hpcperf diagnose site.zarr --follow": "it follows that recording",
    "hpcperf record site.zarr --regions off": "it runs in the background",
    "hpcperf record site.zarr --switch": "it switches that recording",
    "hpcperf ingest site.zarr site.zarr/.spool/": "it needs a recorder that was killed",
    "H=$(hpcperf record --include-dir)": "it is for a compiler",
    "cc ": "it needs a compiler",
    '#include "hpcperf.h"': "it needs a compiler",
    "perf ": "it needs perf",
    "sacct ": "it needs Slurm",
    "SLURM_HOSTFILE=": "it needs Slurm",
    "# ~/.config/dask/jobqueue.yaml": "it needs Slurm",
    "import hpcperf\n\nwith hpcperf.cluster(slurm=True": "it needs Slurm",
}
#: test_plugins.py installs these as a package, and imports with it.
RUN_ELSEWHERE = {"timers.log", "ticktock.py", "pyproject.toml"}
#: Flags that the manual names, of perf, sacct, turbostat, srun and the benchmarks.
FLAGS_OF_OTHERS = {
    *("--per-socket", "--per-core", "--no-merge", "--metric-only", "--parsable", "--parsable2", "--delimiter"),
    *("--Joules", "--Summary", "--cpus-per-task", "--kill-on-bad-exit", "--mi300", "--trials"),
}


class Example(NamedTuple):
    language: str
    text: str
    #: What the page shows that it prints.
    output: str | None = None
    #: The file that the page says it is.
    file: str | None = None


def tokens_of(page):
    return MARKDOWN.parse(page.read_text(encoding="utf-8"))


def inlines_of(page, kind):
    return [child for token in tokens_of(page) for child in token.children or () if child.type == kind]


def examples_of(page):
    tokens, heading, column = tokens_of(page), None, 0
    for at, token in enumerate(tokens):
        if token.type == "fence":
            named = re.fullmatch(r"`([\w.]+)`:", tokens[at - 2].content)
            yield from [Example(token.info, token.content, file=named[1])] if named else split_block(token)
        elif token.type == "thead_open":
            heading = []
        elif token.type == "tr_open":
            column = 0
        elif token.type == "th_open":
            heading.append(tokens[at + 1].content)
        elif token.type == "td_open":
            if heading[column] == "Questions":
                yield from (Example("question", text) for text in tokens[at + 1].content.split("; "))
            column += 1


def split_block(block):
    if block.info == "sh":
        return [Example("sh", line) for line in block.content.replace("\\\n", "").splitlines() if line]
    if block.info == "console":
        return [Example("sh", *part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", block.content)[1:]]
    if block.info == "sql":
        return [Example("question", line) for line in block.content.splitlines()]
    return [] if block.info in ("text", "{eval-rst}") else [Example(block.info, block.content)]


EXAMPLES = {page.stem: examples for page in PAGES if (examples := list(examples_of(page)))}


def words_of(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def run_command(example, monkeypatch):
    program, *arguments = words_of(example.text)
    if program == "cd":
        return monkeypatch.chdir(*arguments)
    assert program == "hpcperf", "Only hpcperf is run. List another program in NOT_RUN."
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == example.text.endswith("# exits with 1"), done.output
    if example.output is not None:
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        is_as_shown = doctest.OutputChecker().check_output(example.output, done.stdout, flags)
        assert is_as_shown, f"It prints:\n{done.stdout}"


def only_parse(example):
    if example.language == "python":
        compile(example.text, "example", "exec")
    words = words_of(example.text) if example.language == "sh" else []
    if words[:1] == ["make"]:
        assert re.search(rf"(?m)^{words[1]}:", (ROOT / "Makefile").read_text())
    if words[:1] == ["pip"]:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        named = {extra for extras in re.findall(r"\[(.*)\]", words[-1]) for extra in extras.split(",")}
        assert named <= set(project["optional-dependencies"])
    if "hpcperf" in words[:-1]:
        command, arguments = main, list(takewhile(lambda word: word not in ">&)", words[words.index("hpcperf") + 1 :]))
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        with contextlib.suppress(click.exceptions.Exit):
            command.make_context(command.name, arguments)


def run(example, names, monkeypatch):
    if example.file:
        Path(example.file).write_text(example.text, encoding="utf-8")
    elif example.text.startswith(tuple(NOT_RUN)):
        only_parse(example)
    elif example.language == "sh":
        run_command(example, monkeypatch)
    elif example.language == "python":
        exec(example.text, names)
    elif example.language == "question":
        assert len(hpcperf.open("demo.zarr").ask(example.text))
    else:
        assert example.language == "sparql", "A block with no such language is no example; mark it as text."
        (findings,) = Path().glob("*.jsonld")
        assert len(rdflib.Graph().parse(findings, format="json-ld").query(example.text))


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, demo_store, tmp_path, monkeypatch):
    texts, folder = [example.text for example in EXAMPLES[page]], tmp_path / "hpcperf-demo"
    if "hpcperf demo --no-serve" not in texts:
        shutil.copytree(demo_store.path.parent, folder)
    monkeypatch.chdir(tmp_path if "cd hpcperf-demo" in texts else folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if page in WRITERS:
        WRITERS[page]()
    names = {}
    for example in EXAMPLES[page]:
        try:
            run(example, names, monkeypatch)
        except Exception as problem:
            problem.add_note(f"In the example: {example.text}")
            raise


@pytest.mark.parametrize("page", [page for page in EXAMPLES if any(example.file for example in EXAMPLES[page])])
def test_a_file_that_a_page_shows_is_used(page):
    commands = [one.text for one in EXAMPLES[page] if one.language == "sh" and not one.text.startswith(tuple(NOT_RUN))]
    used = {word for command in commands for word in words_of(command)}
    assert {example.file for example in EXAMPLES[page] if example.file} <= used | RUN_ELSEWHERE


def test_all_that_is_excused_from_running_exists():
    texts = [example.text for examples in EXAMPLES.values() for example in examples]
    assert [start for start in NOT_RUN if not any(text.startswith(start) for text in texts)] == []


def anchors_of(page):
    tokens = tokens_of(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_work_in_the_repository():
    broken, anchors = [], {page: anchors_of(page) for page in PAGES}
    for page in PAGES:
        links = [link.attrs["href"] for link in inlines_of(page, "link_open")]
        for link in links + [image.attrs["src"] for image in inlines_of(page, "image")]:
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            if "://" not in link and not (anchor in anchors.get(target, ()) if anchor else target.exists()):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_the_flags_in_the_text_exist():
    spans = [span.content for page in PAGES for span in inlines_of(page, "code_inline")]
    ours = [span for span in spans if span.startswith(("--", "hpcperf "))]
    named = {flag for span in ours for flag in re.findall(r"--[A-Za-z][\w-]*", span)}
    assert named - flags_of(main) - FLAGS_OF_OTHERS == {"--help"}


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\.\. auto\w+:: hpcperf\.(\w+)", page)) == {*hpcperf.__all__, "views"}
