"""Colours, sizes and labels that every picture shares."""

from collections.abc import Mapping
from typing import Any

import holoviews as hv
from bokeh.palettes import Inferno256

from hpcperf.model.shapes import IDLE, UNTRACED

#: Okabe and Ito's colours, then some of Paul Tol's; both sets were made for colour-blind readers.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442",
    "#332288", "#999933", "#882255", "#44aa99", "#ddcc77",
)  # fmt: skip
BLUE, ORANGE, GREEN, PINK, SKY, RED = PALETTE[:6]
#: Paul Tol's light colours, so that a user's jobs are not taken for a phase.
USER_PALETTE = ("#77aadd", "#ee8866", "#44bb99", "#eedd88", "#ffaabb", "#99ddff", "#bbcc33")
#: For what is not a value of its own: the insignificant, the rest.
GREY = "#b8bcc2"
#: Dull like that, and told apart from it by their lightness alone.
_OF_NO_RUN = {IDLE: "#4a525c", UNTRACED: "#857f76"}
INK = "#22272e"
#: HoloViews options for one panel of a result's picture.
PANEL: dict[str, Any] = {"frame_width": 620, "frame_height": 240, "show_grid": True, "toolbar": "above"}


def in_notebook() -> bool:
    return hv.extension is hv.notebook_extension


def load_backend() -> None:
    """In a notebook, Panel's extension loads the backend too, but leaves a plot to be shown as text."""
    if "bokeh" not in hv.Store.loaded_backends() or (in_notebook() and not hv.extension._loaded):
        hv.extension("bokeh", logo=False, inline=True)


def titled(name: str, unit: str) -> str:
    """An axis label."""
    return name if unit in ("", "count") else f"{name} [{unit}]"


def unattributed_color(value: str) -> str:
    return _OF_NO_RUN.get(value, GREY)


def phase_color(phase: str, colors: Mapping[str, int]) -> str:
    """`colors` is a store's or a result's place for each phase."""
    return PALETTE[colors[phase] % len(PALETTE)] if phase in colors else unattributed_color(phase)


def contrasting(color: str) -> str:
    """The colour of text on it."""
    red, green, blue = bytes.fromhex(color[1:])
    return INK if 0.3 * red + 0.59 * green + 0.11 * blue > 135 else "#ffffff"


def sequential_palette() -> tuple[str, ...]:
    """Runs from dark to light, so it reads without colour too."""
    return tuple(Inferno256[30:248])
