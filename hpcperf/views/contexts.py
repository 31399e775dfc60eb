"""Where a run's time, joules or misses went in its context tree, and who sent what to whom."""

from typing import Any, NamedTuple

import pandas as pd
import param
from bokeh.events import SelectionGeometry, Tap
from bokeh.layouts import column, row

from hpcperf.api.outline import RunOutline, outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.model.shapes import UNATTRIBUTED
from hpcperf.views.charts.grid import MatrixChart
from hpcperf.views.charts.icicle import IcicleChart, lay_out
from hpcperf.views.charts.parts import caption, caption_text, pixel_width
from hpcperf.views.charts.table import new_table, show_rows
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.menus import has_meter
from hpcperf.views.selection import quoted_name, quoted_text, rank_condition, time_condition
from hpcperf.views.style import GREY, phase_color, titled
from hpcperf.views.view import View

_SEVERAL = "#d5dde6"


class _Loaded(NamedTuple):
    run: RunOutline
    measure: str
    #: By path: its parent, region, colour, and its `exclusive` and `inclusive` amounts.
    tree: pd.DataFrame
    unit: str
    pairs: Result | None
    ranks: list[int]


def measure_choices(run: RunOutline) -> list[str]:
    is_timed = "states" in run.shapes
    names = ["duration"] if is_timed or "profiles" in run.shapes else ["samples"]
    names += ["energy"] if is_timed and has_meter(run.metrics) else []
    names += [
        *run.amounts,
        *(["calls"] if is_timed else []),
        *(["bytes", "messages"] if "messages" in run.shapes else []),
    ]
    return list(dict.fromkeys(names))


class ContextTree(View):
    """An icicle and a table of a run's call paths, and its communication matrix. Click a region to look inside it.

    Parameters
    ----------
    measure
        What sizes the tree: `duration`, `energy`, a counter or another amount.
    traffic
        What the matrix shows: `bytes` or `messages`.
    root
        The path that the icicle is opened at.
    """

    measure = param.String(None, allow_None=True)
    traffic = param.Selector(default="bytes", objects=["bytes", "messages"])
    root = param.String("")
    _settings, _of_run = ("measure", "traffic", "root"), ("measure", "root")

    def _build(self) -> Any:
        self._icicle, self._matrix, self._table = IcicleChart(), MatrixChart(), new_table(name="paths")
        self._legend = caption(margin=(0, 14))
        self._answers: dict[str, Result] = {}
        self._shown: _Loaded | None = None
        self._icicle.plot.on_event(Tap, self._opened)
        self._matrix.plot.on_event(SelectionGeometry, self._boxed)
        self._table.margin = (14, 14, 0, 14)
        tree = column(self._legend, self._icicle.plot, self._table, sizing_mode="stretch_width")
        self._charts.children = [row(tree, self._matrix.layout, sizing_mode="stretch_width")]
        return self._pane

    def _controls(self) -> list[Any]:
        self._traffic = self._menu("Matrix of", "traffic", 110)
        return [self._menu("Sized by", "measure", 200), self._traffic]

    def _forget(self) -> None:
        self._answers = {}

    def _ask(self, query: str) -> Result:
        """Opening a region asks nothing new."""
        if query not in self._answers:
            self._answers = dict([*self._answers.items()][-8:]) | {query: self.store.ask(query)}
        return self._answers[query]

    def _load(self, chosen: Chosen) -> _Loaded:
        run = chosen.run()
        if not {"states", "profiles", "samples"} & set(run.shapes):
            raise NothingToShow(f"Run {run.name} has no regions.", "hpcperf ingest STORE traces.otf2 --run NAME")
        measure, ranks = self.measure or measure_choices(run)[0], chosen.ranks()
        conditions = [f"run = {quoted_text(run.name)}", *([rank_condition(ranks)] if ranks else [])]
        if time := chosen.time_in_run():
            conditions.append(time_condition(time))
        where, name = " AND ".join(conditions), quoted_name(measure)
        inclusive = f"inclusive({name}) AS inclusive WHERE {where} GROUP BY path"
        try:
            answer = self._ask(f"SELECT sum({name}) AS exclusive, {inclusive}")
        except HpcperfError:  # a profile may hold inclusive values alone
            answer = self._ask(f"SELECT {inclusive}")
        pairs = None
        if "messages" in run.shapes:
            pairs = self._ask(f"SELECT sum({self.traffic}) AS value WHERE {where} GROUP BY sender, receiver")
        tree = self._with_structure(run.name, answer.to_pandas())
        chosen.note(*answer.notes)
        return _Loaded(run, measure, tree, answer.units["inclusive"], pairs, sorted(run.ranks))

    def _with_structure(self, run: str, amounts: pd.DataFrame) -> pd.DataFrame:
        """A region's name can hold a slash, so parents come from the contexts and not from the paths."""
        contexts = self.store.dataset("contexts", run=run)[["parent", "path", "region", "phase"]].to_dataframe()
        outer = contexts["path"].to_numpy()[contexts["parent"].to_numpy()]
        contexts["parent"] = pd.Series(outer, contexts.index).where(~pd.Index(outer).isin(UNATTRIBUTED), "")
        own = contexts[outer != contexts["path"]].groupby("path", sort=False)
        structure, colors = own[["parent", "region", "phase"]].first(), outline_of(self.store).phase_colors
        structure["phase"] = structure["phase"].where(own["phase"].nunique() == 1, "several phases")
        tree = amounts.set_index("path").reindex(columns=["exclusive", "inclusive"]).astype(float).join(structure)
        tree = tree.fillna({"parent": "", "phase": "(none)"}).assign(
            region=tree["region"].fillna(tree.index.to_series())
        )
        return tree.assign(
            color=[_SEVERAL if phase == "several phases" else phase_color(phase, colors) for phase in tree["phase"]]
        )

    def _draw(self, loaded: _Loaded) -> None:
        self._shown, tree, width = loaded, loaded.tree, pixel_width(self._icicle.plot)
        placed = lay_out(tree, self.root, width)
        self._icicle.draw(placed, titled(loaded.measure, loaded.unit), width)
        phases = dict(zip(placed["phase"], placed["color"], strict=True))
        hint = "click the top region to go up" if self.root in tree.index else "click a region to open it"
        self._legend.text = caption_text(
            "phase", [(color or GREY, name, "") for name, color in phases.items()], hint=hint
        )
        rows = tree.sort_values(["exclusive", "inclusive"], ascending=False).reset_index()
        rows["share"] = 100 * rows["exclusive"] / rows["exclusive"].sum()
        units = {"exclusive": loaded.unit, "inclusive": loaded.unit, "share": "%"}
        show_rows(self._table, rows[["region", "exclusive", "share", "inclusive", "phase", "path"]], units, 340)
        self._matrix.layout.visible = self._traffic.visible = loaded.pairs is not None
        if loaded.pairs is not None:
            pairs = loaded.pairs.to_pandas().apply(pd.to_numeric, errors="coerce").dropna()
            title = titled(self.traffic, loaded.pairs.units.get("value", ""))
            self._matrix.draw(pairs, loaded.ranks[0], loaded.ranks[-1], title)
        self._offer("measure", [*dict.fromkeys([*measure_choices(loaded.run), loaded.measure])], loaded.measure)
        self._offer("traffic", list(self.param.traffic.objects), self.traffic)

    def _opened(self, event: Any) -> None:
        if self._shown and (path := self._icicle.path_at(event.x, event.y)):
            self.root = self._shown.tree.at[path, "parent"] if path == self.root else path

    def _boxed(self, event: Any) -> None:
        if self._shown and event.final:
            low, high = sorted(round(event.geometry[edge]) for edge in ("y0", "y1"))
            self.selection.ranks = [rank for rank in self._shown.ranks if low <= rank <= high]
