"""A text box that completes the names of a store."""

from pathlib import Path
from typing import ClassVar

import param
from panel.custom import JSComponent

from hpcperf.api.outline import Outline
from hpcperf.views.charts.parts import FONT, MUTED, RULE

_WORDS = ("SELECT", "WHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "BETWEEN")
_AGGREGATES = ("sum", "inclusive", "mean", "median", "percentile", "increase", "integral", "coverage", "rise", "count")
_MOST_VALUES = 5000


class CompletingInput(JSComponent):  # type: ignore[misc]
    value = param.String(doc="The text when Enter was last pressed.")
    placeholder = param.String()
    names = param.List(doc="Each is a name, what it is, and whether it is a value of a key.")
    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _stylesheets: ClassVar[list[str]] = [
        f"""
        div {{ position: relative }}
        input {{ box-sizing: border-box; width: 100%; padding: 8px 12px; font: 15px {FONT}; border: 1px solid {RULE};
                 border-radius: 6px }}
        input:focus {{ outline: 2px solid #56b4e9; border-color: transparent }}
        ul {{ position: absolute; z-index: 100; margin: 2px 0; padding: 0; list-style: none; min-width: 320px;
              background: white; box-shadow: 0 3px 10px #0003; border-radius: 4px; font: 13px {FONT} }}
        li {{ padding: 4px 12px; cursor: pointer; display: flex; justify-content: space-between; gap: 24px }}
        li:hover, li[aria-selected=true] {{ background: #e6f1f8 }}
        small {{ color: {MUTED} }}
        """
    ]


def completions(outline: Outline) -> list[tuple[str, str, bool]]:
    names = dict.fromkeys(_WORDS, "keyword") | dict.fromkeys(_AGGREGATES, "aggregate")
    names |= dict.fromkeys(outline.keys, "key") | dict.fromkeys(outline.measures, "measure")
    values = {value: key for key, found in reversed(outline.values.items()) for value in found[:_MOST_VALUES]}
    return [(name, kind, False) for name, kind in names.items()] + [(name, key, True) for name, key in values.items()]
