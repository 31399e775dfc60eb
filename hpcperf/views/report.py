"""A store as one HTML file that needs no server and fetches nothing."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from bokeh.embed import components
from bokeh.resources import Resources

import hpcperf
from hpcperf.api.arguments import FilePath, Names, texts
from hpcperf.api.handle import StorePath, handle_of
from hpcperf.api.outline import outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.views.charts.parts import FONT, MUTED, RULE
from hpcperf.views.contexts import ContextTree
from hpcperf.views.finding_cards import cards_html
from hpcperf.views.machine import Machine
from hpcperf.views.menus import has_meter
from hpcperf.views.results import pictured, rendered
from hpcperf.views.selection import quoted_text
from hpcperf.views.timeline import Timeline
from hpcperf.views.view import View, notes_html

_MOST_RUNS = 8
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"
_STYLE = f"""
body {{ font: 14px/1.45 {FONT}; color: #22272e; max-width: 1300px; margin: 0 auto; padding: 0 20px 60px }}
h1 {{ margin-bottom: 0 }} h2 {{ margin-top: 44px; border-bottom: 1px solid {RULE} }} h3 {{ margin: 28px 0 6px }}
header p, code {{ color: {MUTED} }} summary {{ cursor: pointer; margin-top: 6px }}
details table {{ border-collapse: collapse; font-size: 12px }} td, th {{ padding: 2px 12px 2px 0; text-align: left }}
"""


class _Section(NamedTuple):
    html: str
    layout: Any = None
    notes: tuple[str, ...] = ()


def report(store: StorePath, output: FilePath, *, run: Names = (), ask: Names = ()) -> Path:
    """Write a store's runs and machine as one self-contained page, and give its path.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    output
        The HTML file to write.
    run
        The runs to show. By default, the first eight.
    ask
        Questions whose answers lead the report.
    """
    store, path = handle_of(store), Path(output).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise HpcperfError(f"{path} is a folder, or its folder does not exist. Name a file, such as report.html.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise HpcperfError(f"{path} exists and is no HTML file, so it was left alone. Name another.")
    runs, questions = texts(run) or store.runs[:_MOST_RUNS], texts(ask)
    sections = [_Section("<h2>Questions</h2>")] if questions else []
    sections += [_answer(question, store.ask(question)) for question in questions]
    for name in runs:
        sections += _run_sections(store, name)
    if not run and len(store.runs) > len(runs):
        sections.append(
            _Section(f"<p>The store has {len(store.runs) - len(runs):,} more runs, which --run can name.</p>")
        )
    if outline_of(store).metrics or outline_of(store).has_jobs:
        sections += _machine_sections(store)
    sections.append(_Section(f"<h2>What the store holds</h2>{store._repr_html_()}"))
    path.write_text(_page(store.path.name, sections), encoding="utf-8", errors="xmlcharrefreplace")
    return path


def _answer(title: str, result: hpcperf.Result) -> _Section:
    heading = f"<h3>{escape(title)}</h3>" + (f"<code>{escape(result.query)}</code>" if result.query != title else "")
    return _Section(heading, rendered(result).layout, tuple(result.notes))


def _answers(store: hpcperf.Store, queries: dict[str, str]) -> list[_Section]:
    sections = []
    for title, query in queries.items():
        try:
            sections.append(_answer(title, store.ask(query)))
        except HpcperfError as refusal:
            sections.append(_Section(f"<h3>{escape(title)}</h3><p>Not given: {escape(str(refusal))}</p>"))
    return sections


def _picture(title: str, view: View) -> _Section:
    if view.problem:
        return _Section(f"<h3>{title}</h3><p>Not shown: {escape(view.problem)}</p>")
    return _Section(f"<h3>{title}</h3>", view._still(), tuple(view.notes))


def _findings(store: hpcperf.Store, run: str) -> _Section:
    try:
        result = hpcperf.diagnose(store, run=run)
    except HpcperfError as refusal:
        return _Section(f"<h3>Findings</h3><p>Not given: {escape(str(refusal))}</p>")
    return _Section(f"<h3>Findings</h3>{''.join(cards_html(result))}", pictured(result).layout, tuple(result.notes))


def _run_sections(store: hpcperf.Store, name: str) -> list[_Section]:
    run, sections = outline_of(store).run(name), [_Section(f"<h2>Run {escape(name)}</h2>")]
    if {"states", "profiles"} & set(run.shapes):
        sections.append(_findings(store, name))
    if run.has_timeline:
        timeline = Timeline(store, run=name)
        sections.append(_picture("Timeline", timeline))
        where = f"WHERE run = {quoted_text(name)} GROUP BY phase"
        energy = {"Energy by phase": f"SELECT sum(energy) {where}"} if has_meter(run.metrics) else {}
        sections += _answers(store, {"Time by rank and phase": f"SELECT sum(duration) {where}, rank"} | energy)
    if {"states", "profiles", "samples"} & set(run.shapes):
        tree = ContextTree(store, run=name)
        sections.append(_picture("Contexts", tree))
    return sections


def _machine_sections(store: hpcperf.Store) -> list[_Section]:
    machine, outline = Machine(store), outline_of(store)
    queries = {}
    if outline.has_jobs:
        queries["Jobs by state"] = "SELECT count(*) AS jobs, sum(node_hours) AS node_hours FROM jobs GROUP BY state"
    if outline.has_jobs and "energy" in outline.measures:
        queries["Energy by user"] = "SELECT sum(energy) GROUP BY user ORDER BY 1 DESC"
    overview = _picture("Nodes, jobs and power", machine)
    return [_Section("<h2>Machine</h2>"), overview, *_answers(store, queries)]


def _page(title: str, sections: list[_Section]) -> str:
    layouts = [section.layout for section in sections if section.layout is not None]
    script, divs = components(layouts) if layouts else ("", [])
    places: Iterator[str] = iter(divs)
    body = "".join(s.html + (next(places) if s.layout is not None else "") + notes_html(s.notes) for s in sections)
    # Not `render_js`, which also links the scripts of whatever extensions this process has loaded.
    resources = Resources(mode="inline", components=["bokeh", "bokeh-widgets", "bokeh-tables"], log_level="warn")
    library = "".join(f"<script>{code}</script>" for code in resources.js_raw)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width"><title>{escape(title)} – hpcperf</title>
<link rel="icon" href="data:,"><style>{_STYLE}</style>{library}</head>
<body><header><h1>{escape(title)}</h1><p>Written by hpcperf {hpcperf.__version__}. Point at a picture for its values.
To zoom to single calls, run <code>hpcperf serve</code> on the store.</p></header>{body}{script}</body></html>
"""
