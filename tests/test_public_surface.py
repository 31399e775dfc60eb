"""What programs may rely on, against its record in tests/public_surface: names, commands, and the columns of results.

A record has a heading for each thing, and below it a line for each fact. Lines are added to it, and never changed.
"""

import inspect
import os
import re
import sys
import threading
import typing
from pathlib import Path

import click
import mined_worlds
import numpy as np
import pandas as pd
import param
import pytest
from recording import cpufreq_policy, write_tree

import hpcperf
from hpcperf import mine, power, tune, views
from hpcperf.cli import main

RECORDS = Path(__file__).with_name("public_surface")
TO_RECORD = "HPCPERF_RECORD_SURFACE=1 pytest tests/test_public_surface.py"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (hpcperf, mine, power, tune, views)
    for name in module.__all__
}


def read_record(path):
    blocks = (block.split("\n") for block in path.read_text(encoding="utf-8").strip().split("\n\n"))
    return {heading: [fact.strip() for fact in facts] for heading, *facts in blocks}


def lacking(surface, other):
    """The headings and facts of `surface` that `other` does not have."""
    gone = [heading for heading in surface if heading not in other]
    return gone + [f"{h}: {fact}" for h in surface if h in other for fact in surface[h] if fact not in other[h]]


def hold_to(path, surface):
    recorded = read_record(path)
    if broken := lacking(recorded, surface):
        pytest.fail(
            "Programs that were written for a release rely on these, which were removed or changed. Bring them back, "
            "and add what is new beside them:\n" + "\n".join(broken)
        )
    if added := lacking(surface, recorded):
        if not os.environ.get("HPCPERF_RECORD_SURFACE"):
            pytest.fail(
                f"These are new, and once released they are kept for good. Make them private, or run\n  {TO_RECORD}\n"
                f"and commit {path.name}:\n" + "\n".join(added)
            )
        blocks = ("\n    ".join([heading, *facts]) for heading, facts in surface.items())
        path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def test_a_record_takes_additions_when_asked_and_never_a_change(write, monkeypatch):
    path = write("record.txt", "f\n    keyword a = 1\n\ng\n")
    monkeypatch.delenv("HPCPERF_RECORD_SURFACE", raising=False)
    grown = {"f": ["keyword a = 1", "keyword b = 2"], "g": []}
    with pytest.raises(pytest.fail.Exception, match=r"(?s)RECORD_SURFACE=1.*f: keyword b = 2"):
        hold_to(path, grown)
    monkeypatch.setenv("HPCPERF_RECORD_SURFACE", "1")
    hold_to(path, grown)
    for changed in (grown | {"f": ["keyword a = 3", "keyword b = 2"]}, {"f": grown["f"]}):
        with pytest.raises(pytest.fail.Exception, match="removed or changed"):
            hold_to(path, changed)
    assert read_record(path) == grown


def arguments_of(function):
    return [one for one in inspect.signature(function).parameters.values() if one.name != "self"]


def signature_facts(function):
    facts = []
    for place, one in enumerate(arguments_of(function), 1):
        kind = {
            one.POSITIONAL_ONLY: f"argument {place}",
            one.POSITIONAL_OR_KEYWORD: f"argument {place} {one.name}",
            one.VAR_POSITIONAL: f"arguments from {place}",
            one.KEYWORD_ONLY: f"keyword {one.name}",
            one.VAR_KEYWORD: "further keywords",
        }[one.kind]
        default = one.default.__name__ if callable(one.default) else repr(one.default)
        facts.append(kind if one.default is one.empty else f"{kind} = {default}")
    return facts


def members_of(kind):
    """Without those that it has from other libraries."""
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("hpcperf")]
    members = {}
    for base in own:
        members |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    from_param = ("name", "param") if issubclass(kind, param.Parameterized) else ()
    return {name: members[name] for name in sorted(members) if not name.startswith("_") and name not in from_param}


def class_surface(title, kind):
    facts, methods = [], {}
    for name, member in members_of(kind).items():
        if inspect.isfunction(member):
            methods[f"{title}.{name}"] = signature_facts(member)
        elif isinstance(member, param.Parameter):
            facts.append(f"parameter {name} = {member.default!r}")
            facts += [f"parameter {name} takes {value!r}" for value in getattr(member, "objects", ())]
        else:
            facts.append(f"attribute {name}")
    is_made_by_users = issubclass(kind, param.Parameterized) and title in PUBLIC and kind is not views.Selection
    return {title: (signature_facts(kind.__init__) if is_made_by_users else []) + facts} | methods


def test_the_names():
    def returned(function):
        return typing.get_type_hints(function)["return"]

    machine, nodes = returned(hpcperf.simulate_machine), returned(hpcperf.simulate_frequencies)
    given_back = {
        "hpcperf.simulate_machine()": machine,
        "hpcperf.simulate_machine().truth": typing.get_type_hints(machine)["truth"],
        "hpcperf.simulate_frequencies()": nodes,
        "hpcperf.simulate_frequencies().run()": returned(nodes.run),
        "hpcperf.views.app()": returned(views.app),
    }
    surface = {}
    for title, one in (PUBLIC | given_back).items():
        if inspect.isclass(one):
            surface |= class_surface(title, one)
        else:
            surface[title] = [] if inspect.ismodule(one) else signature_facts(one)
    hold_to(RECORDS / "names.txt", surface)


def commands(command=main, words=("hpcperf",)):
    found = {" ".join(words): command}
    for name, below in getattr(command, "commands", {}).items():
        found |= commands(below, (*words, name))
    return found


def default_of(option):
    """Versions of click differ in what stands for no default."""
    return option.default if type(option.default) in (str, int, float) else None


def command_facts(command):
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    facts = [
        f"{'arguments from' if one.nargs < 0 else 'argument'} {place} {one.name}"
        + ("" if default_of(one) is None else f" = {one.default!r}")
        for place, one in enumerate(arguments, 1)
    ]
    for option in (one for one in command.params if one not in arguments):
        for flag in option.opts:
            fact = flag + ("" if option.is_flag else " VALUE..." if option.multiple else " VALUE")
            facts.append(fact + ("" if default_of(option) is None else f" = {str(option.default)!r}"))
            facts += [f"{flag} takes {word}" for word in getattr(option.type, "choices", ())]
        facts[-1] += ", required" * option.required
    return facts


def test_the_commands():
    hold_to(RECORDS / "commands.txt", {title: command_facts(command) for title, command in commands().items()})


@pytest.mark.parametrize("title", [title for title, one in commands().items() if not isinstance(one, click.Group)])
def test_a_command_has_a_function_with_the_same_options(title):
    function = PUBLIC.get(title.replace(" ", ".")) or getattr(hpcperf.Store, title.split()[1])
    defaults = {one.name: one.default for one in arguments_of(function)}
    # A result has methods for its forms, `cluster` is a function of its own, and so is `serve`.
    elsewhere = {"as_csv", "as_json", "scheduler", "slurm", "no_serve", "include_dir"}
    for option in commands()[title].params:
        if isinstance(option, click.Option) and option.name not in elsewhere:
            default = defaults[option.name.removeprefix("no_")]
            assert default_of(option) in (None, "on" if default is True else default, str(default)), option.name


def test_every_command_and_flag_has_help():
    for title, command in commands().items():
        assert command.help and (command is main or not command.get_short_help_str(64).endswith("...")), title
        assert all(one.help.endswith(".") for one in command.params if isinstance(one, click.Option)), title


def test_every_name_and_keyword_has_a_docstring():
    methods = {f"{kind.__name__}.{n}": one for kind in (hpcperf.Store, hpcperf.Result) for n, one in vars(kind).items()}
    methods = {title: one for title, one in methods.items() if "._" not in title}
    methods = {title: one for title, one in methods.items() if isinstance(one, property) or inspect.isfunction(one)}
    for title, one in (PUBLIC | methods).items():
        assert one.__doc__, title
        if inspect.isfunction(one) and one.__module__.startswith(("hpcperf.api", "hpcperf.views")):
            assert {argument.name for argument in arguments_of(one)} <= set(re.findall(r"\w+", one.__doc__)), title


def results_on_the_demo(store, folder):
    for shape in ("jobs", "steps"):
        yield f"ask: SELECT * FROM {shape}", store.ask(f"SELECT * FROM {shape} LIMIT 1")
    yield (
        "ask: energy by a fit",
        store.ask("SELECT sum(energy) WHERE run = 'stencil' GROUP BY phase", attribution="fit"),
    )
    yield "info", store.info()
    yield "export", hpcperf.export(store, folder / "jobs.csv", "jobs")
    yield "align", hpcperf.align(store, run="stencil")
    yield "diagnose --all --fail-above", hpcperf.diagnose(store, run="stencil", all=True, fail_above="50%")
    yield "correlate", hpcperf.correlate(store, "cpu_temp", "power", run="stencil")
    yield "correlate --by node", hpcperf.correlate(store, "cpu_temp", "power", run="stencil", by="node")
    for by in ("node", "phase"):
        yield f"heat --by {by}", hpcperf.heat(store, run="stencil", by=by)
    for by in ("rack", "job"):
        yield f"heat --by {by}", hpcperf.heat(store, by=by, node="cn[05-08]", until="2026-03-03")
    yield "heat --cooling", hpcperf.heat(store, cooling=True)
    yield "phases", hpcperf.phases(store, run="stencil", metric="power", step="100ms")
    yield "tune place", tune.place(store, run="stencil", evaluations=100)


def results_of_mining(folder):
    (folder / "log").write_text(mined_worlds.workflow(1, tasks=32, slow_node="cn2").text)
    (folder / "sacct").write_text(mined_worlds.sacct(mined_worlds.jobs(1, 300)))
    hpcperf.ingest(folder / "mined", folder / "sacct")
    store = hpcperf.ingest(folder / "mined", folder / "log", pattern=mined_worlds.WORKFLOW)
    yield "ask: SELECT * FROM logs", store.ask("SELECT * FROM logs LIMIT 1")
    yield "mine templates", mine.templates(store)
    yield "mine stages", mine.stages(store)
    yield "mine jobs", mine.jobs(store, clusters=3)
    yield "mine anomalies", mine.anomalies(store)
    yield "check", hpcperf.check(store)
    yield "remove", hpcperf.remove(store, source=folder / "log")


def results_of_tuning(folder):
    cores = np.array([1, 2, 4, 8, 16])
    sweep = pd.DataFrame({"cores": cores, "time [s]": 1 + 16 / cores, "power [W]": 20 + 10 * cores})
    yield "tune front --all --prices", tune.front(sweep, over="cores", all=True, prices=2)
    yield "tune predict", tune.predict(sweep, over="cores", at="cores=3")
    yield "tune suggest", tune.suggest(sweep, over="cores", max_slowdown="60%")
    nodes = hpcperf.simulate_frequencies(folder / "nodes", iterations=2)
    for name in ("a", "b"):
        run = nodes.run()
        store = hpcperf.ingest(folder / "runs", run.trace, run.power, run=name)
    yield "ingest", store.imported
    yield "compare", hpcperf.compare(store, "a", "b", attribution="share")
    yield "tune plan", tune.plan(store, run="a", profile=nodes.profile)
    load = np.random.default_rng(0).random(300)
    times = np.tile(pd.date_range("2026-01-01", periods=100, freq="min"), 3)
    readings = pd.DataFrame({"time": times, "node": np.repeat(list("abc"), 100), "load": load, "power [W]": 99 + load})
    yield "tune estimate", tune.estimate(hpcperf.ingest(folder / "counters", readings), model="linear")


def results_of_a_node(folder):
    sysfs = write_tree(folder / "sys", cpufreq_policy([0]) | {"devices/system/cpu/online": "0"})
    stop = threading.Event()
    stop.set()
    yield "power daemon", power.daemon(sysfs=sysfs, socket=folder / "run/power.sock", stop=stop)
    (bare := folder / "bare").mkdir()
    yield "power characterize", power.characterize(sysfs=bare, scratch=bare, seconds=0.01, repeats=1, workers=1)
    yield "record", hpcperf.record(folder / "recorded", [sys.executable, "-S", "-c", ""], sysfs=bare)


def result_facts(result):
    units = {name: f" [{unit}]" for name, unit in result.units.items() if unit}
    return [f"{'key' if name in result.keys else 'column'} {name}{units.get(name, '')}" for name in result.to_pandas()]


def test_the_columns(demo_store, tmp_path):
    surface = {}
    for results in (
        results_on_the_demo(demo_store, tmp_path),
        *(make(tmp_path) for make in (results_of_mining, results_of_tuning, results_of_a_node)),
    ):
        for title, result in results:
            surface[title] = result_facts(result)
            surface |= {f"{title}, details[{name!r}]": result_facts(one) for name, one in result.details.items()}
    hold_to(RECORDS / "columns.txt", surface)
