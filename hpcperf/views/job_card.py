"""A job's numbers, as text."""

from html import escape
from typing import Any

import hpcperf
from hpcperf.api.outline import outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.views.charts.parts import MUTED, shortened
from hpcperf.views.selection import quoted_name, quoted_text

_COLUMNS = ("name", "user", "state", "start", "elapsed", "nodelist", "cpus")


def job_numbers(store: hpcperf.Store, job: str) -> tuple[list[tuple[str, str]], list[str]]:
    """Each figure with its label, and the notes that qualify them. What the store cannot give is left out."""
    where = f"WHERE job = {quoted_text(job)}"
    record = store.ask(f"SELECT {', '.join(_COLUMNS)} FROM jobs {where}")
    if not len(record):
        raise HpcperfError(f"There is no job {job}.")
    figures = [(name, _spelled(value, record.units.get(name, ""))) for name, value in record.rows()[-1].items()]
    notes = [f"{len(record)} records have this id. The last is shown, and the figures are of all."] * (len(record) > 1)
    metrics = outline_of(store).metrics.values()
    questions = {"energy": "sum(energy)", "cost": "sum(cost)", "cooling energy": "sum(cooling_energy)"}
    for metric in [metric for metric in metrics if metric.quantity == "temperature" and metric.on_nodes][:2]:
        name = quoted_name(metric.name)
        questions |= {f"greatest {metric.name}": f"max({name})", f"rise of {metric.name}": f"rise({name})"}
    for label, aggregate in questions.items():
        try:
            answer = store.ask(f"SELECT {aggregate} AS value {where}")
        except HpcperfError:
            continue
        figures += [(label, _spelled(row["value"], answer.units.get("value", ""))) for row in answer.rows()]
        notes += answer.notes if label == "energy" else []
    return [(label, text) for label, text in figures if text not in ("", "(none)")], notes


def _spelled(value: Any, unit: str) -> str:
    if not isinstance(value, int | float):
        return shortened(str(value or ""), 60)
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    in_kwh = f" ({value / 3.6e6:,.3g} kWh)" if unit == "J" and 3.6e3 < value < 3.6e9 else ""
    return f"{number} {'' if unit == 'count' else unit.replace('degC', '°C')}".strip() + in_kwh


def card_html(job: str, figures: list[tuple[str, str]], notes: list[str]) -> str:
    label = f'style="color:{MUTED};padding-right:12px"'
    rows = "".join(f"<tr><td {label}>{escape(name)}</td><td>{escape(text)}</td></tr>" for name, text in figures)
    items = "".join(f"<p style='margin:2px 0'>{escape(note)}</p>" for note in notes)
    folded = f'<details style="color:{MUTED}"><summary>Notes ({len(notes)})</summary>{items}</details>' if notes else ""
    return f'<div style="font-size:12px;line-height:17px"><b>Job {escape(job)}</b><table>{rows}</table>{folded}</div>'
