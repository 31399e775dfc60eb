"""Views with a time axis. Their pans, zooms and boxes become the selection."""

from abc import abstractmethod
from functools import partial
from typing import Any

from bokeh.events import DoubleTap, RangesUpdate, SelectionGeometry

from hpcperf.views.charts.lane import LaneChart
from hpcperf.views.charts.time_axis import TimeAxis, TimeRange
from hpcperf.views.view import View


class ZoomingView(View):
    #: The range that the user's last pan or zoom here chose. It is on the screen already.
    _gesture: TimeRange | None = None

    @abstractmethod
    def _chosen_rows(self, rows: tuple[float, float]) -> dict[str, Any]:
        """What a box between two heights adds to the selection."""

    def _follow(self, plot: Any, axis: TimeAxis) -> None:
        plot.on_event(RangesUpdate, partial(self._moved, axis))
        plot.on_event(SelectionGeometry, partial(self._boxed, axis))
        plot.on_event(DoubleTap, lambda _: self.selection.param.update(time=None, ranks=[], nodes=[]))

    def _new_lane(self, axis: TimeAxis, height: int) -> LaneChart:
        lane = LaneChart(axis, height)
        self._follow(lane.plot, axis)
        return lane

    def _show_time(self, axis: TimeAxis, chosen: TimeRange | None, time: TimeRange) -> None:
        """Move the axis to a picture's time, unless the user has moved it there, or on from there."""
        if chosen == self.selection.time and (chosen is None or chosen != self._gesture):
            self._gesture = None
            axis.show(time)

    def _moved(self, axis: TimeAxis, event: Any) -> None:
        start, end = map(axis.moment, (event.x0, event.x1))
        if start < end:
            self._gesture = start, end
            self.selection.time = start, end

    def _boxed(self, axis: TimeAxis, event: Any) -> None:
        box = event.geometry
        start, end = map(axis.moment, sorted((box["x0"], box["x1"])))
        if event.final and start < end:
            low, high = sorted((box["y0"], box["y1"]))
            self.selection.param.update(time=(start, end), **self._chosen_rows((low, high)))
