"""A question, and its answer as a table, a plot and notes."""

from typing import Any

import pandas as pd
import panel as pn
import param

from hpcperf import Store
from hpcperf.api.outline import outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.views.charts.parts import shortened
from hpcperf.views.chosen import Chosen, NothingToShow
from hpcperf.views.completion import CompletingInput, completions
from hpcperf.views.menus import has_meter
from hpcperf.views.results import Answer, ResultView, rendered
from hpcperf.views.selection import node_condition, quoted_text, rank_condition, time_condition
from hpcperf.views.view import CONTROL

_CHIP = ".bk-btn { font-size: 12px; padding: 0 10px; border-radius: 12px !important; color: #14568a !important }"


def example_questions(store: Store, run: str | None) -> list[str]:
    """Questions that the store should be able to answer."""
    outline, questions = outline_of(store), []
    found = outline.run(run) if run in store.runs else None
    if found and run and run.isidentifier():
        questions.append(f"how much time did each phase take in run {run}")
        if found.has_timeline and has_meter(found.metrics):
            questions.append(f"how much energy did each phase use in run {run}")
        questions.append(f"top 10 regions by time in run {run}")
    if outline.has_jobs:
        questions.append("how much energy did each user use" if "energy" in outline.measures else "which jobs failed")
    if has_meter(outline.metrics):
        questions.append("average power per node")
    heated = [
        m.name
        for m in outline.metrics.values()
        if m.on_nodes and not m.is_group and m.quantity in ("temperature", "power")
    ]
    return questions + [f"what drives {name}" for name in sorted(heated, key=lambda name: name == "power")[:1]]


class QuestionBox(ResultView):
    """Ask in English or as a query. Tab completes a name.

    Parameters
    ----------
    question
        What is asked.
    filtered
        Whether the chosen time, ranks and nodes restrict the question.
    """

    question = param.String("")
    filtered = param.Boolean(True)
    _settings = ("question", "filtered")

    def _build(self) -> Any:
        self._examples = pn.FlexBox(margin=(0, 6))
        self._ask = self._loader(self._answer, self._show)
        return pn.Column(self._examples, super()._build(), sizing_mode="stretch_width")

    def _controls(self) -> list[Any]:
        self._input = CompletingInput(
            value=self.question, placeholder="Ask in English, or SELECT …  Tab completes a name, and Enter asks.",
            sizing_mode="stretch_width", margin=(8, 6),
        )  # fmt: skip
        self._input.param.watch(lambda event: setattr(self, "question", event.new), "value")
        self._filter = pn.widgets.Checkbox.from_param(
            self.param.filtered, label="Within the selection", visible=False, **CONTROL
        )
        return [self._input, self._filter]

    def _condition(self) -> str:
        chosen, conditions = self.selection, []
        if chosen.time:
            conditions.append(time_condition(chosen.time))
        conditions += [rank_condition(chosen.ranks)] if chosen.ranks else []
        conditions += [node_condition(chosen.nodes)] if chosen.nodes else []
        # Ranks and offsets are those of the chosen run.
        if chosen.run and (chosen.ranks or (chosen.time and not isinstance(chosen.time[0], pd.Timestamp))):
            conditions.append(f"run = {quoted_text(chosen.run)}")
        return " AND ".join(conditions)

    def _load(self, chosen: Chosen) -> tuple[list[Any], list[str]]:
        outline = outline_of(self.store)
        if not (self.store.runs or outline.measures or outline.has_jobs):
            raise NothingToShow("This store holds no data to ask about yet.", "hpcperf ingest STORE PATH...")
        return completions(outline), example_questions(self.store, self.selection.run)

    def _answer(self) -> Answer | None:
        within = self._condition() if self.filtered else ""
        if not self.question.strip():
            return None
        try:
            return rendered(self.store.ask(self.question, where=within or None))
        except HpcperfError as refusal:
            if not within:
                raise
            raise HpcperfError(
                f"{refusal}\nThe selection restricts the question to {shortened(within, 200)}. To ask without that, "
                "untick 'Within the selection'."
            ) from None

    def _changed(self, *_: Any) -> None:
        self._input.value, self._filter.visible = self.question, bool(self._condition())
        super()._changed()

    def _draw(self, offers: tuple[list[Any], list[str]]) -> None:
        """Names and examples come first, so that they are there even if the question is refused."""
        self._input.names, examples = offers
        if examples != [button.label for button in self._examples]:
            self._examples.objects = [self._example(question) for question in examples]
        self._ask()

    def _example(self, question: str) -> Any:
        button = pn.widgets.Button(label=question, height=24, margin=(2, 6, 2, 0), stylesheets=[_CHIP])
        button.on_click(lambda _: setattr(self, "question", question))
        return button
