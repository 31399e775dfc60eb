"""Findings, and the definitions of the properties and metrics behind them, as JSON-LD."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hpcperf.diagnosis.language import vocabulary as words
from hpcperf.diagnosis.language.definitions import Definitions, Metric, Property
from hpcperf.model.errors import HpcperfError
from hpcperf.model.result import Result
from hpcperf.query.syntax import Logic, Name, Node
from hpcperf.store.catalog import Catalog

Resource = dict[str, Any]
_BASE = "urn:hpcperf:"
_LINKS = ("property", "run", "refines", "requires", "uses", "also", "part_of")
#: It is written out in the file, so that reading that fetches nothing.
_CONTEXT = {
    "@vocab": _BASE,
    "name": "http://www.w3.org/2000/01/rdf-schema#label",
    "description": "http://www.w3.org/2000/01/rdf-schema#comment",
    **{link: {"@type": "@id"} for link in _LINKS},
}
_BUILT_IN = {**words.MEASURES, **words.ITERATION_MEASURES, **words.CONSTANTS}


def _id(kind: str, *names: object) -> str:
    return _BASE + ":".join([kind, *(quote(str(name), safe="") for name in names)])


def _resource(identity: str, kind: str, fields: Resource) -> Resource:
    return {"@id": identity, "@type": kind} | {key: one for key, one in fields.items() if one not in (None, "", [])}


def _text(node: Node | None) -> str | None:
    return None if node is None else str(node)


def _uses(definitions: Definitions, nodes: list[Node | None]) -> list[str]:
    names = {one.text for node in nodes if node for one in node.walk() if isinstance(one, Name)}
    metrics = [_id("metric", name) for name in sorted(names & definitions.metrics.keys())]
    return metrics + [_id("measure", name) for name in sorted(names & _BUILT_IN.keys())]


def _metric(definitions: Definitions, metric: Metric) -> Resource:
    fields = {"name": metric.name, "description": metric.description, "unit": metric.unit, "scope": metric.scope}
    values: list[Node | None] = list(metric.alternatives)
    expressions = {"expression": list(map(str, values)), "where": _text(metric.where)}
    return _resource(_id("metric", metric.name), "Metric", fields | expressions | {"uses": _uses(definitions, values)})


def _property(definitions: Definitions, found: Property) -> Resource:
    condition = found.condition
    if found.is_objective and isinstance(condition, Logic):
        condition = condition.terms[0]
    expressions = {
        "condition": condition, "where": found.where, "seconds_expression": found.seconds,
        "severity_expression": found.severity, "confidence_expression": found.confidence,
    }  # fmt: skip
    fields: Resource = {key: _text(node) for key, node in expressions.items()}
    fields |= {"name": found.name, "scope": found.scope, "advice": found.advice}
    fields |= {"uses": _uses(definitions, list(expressions.values()))}
    fields |= {"refines": found.refines and _id("property", found.refines)}
    fields |= {"requires": [_id("property", name) for name in found.requires]}
    return _resource(_id("property", found.name), "Objective" if found.is_objective else "Property", fields)


def _finding(store: str, number: int, row: Resource) -> Resource:
    links = {
        "run": _id("run", store, row["run"]),
        "property": _id("property", row["property"]),
        "also": [_id("property", name) for name in row["also"]],
        "part_of": row.get("part_of") and _id("property", row["part_of"]),
    }
    return _resource(_id("finding", store, number), "Finding", row | links)


def _sensors(catalog: Catalog) -> list[Resource]:
    stored = [series.metric for series in catalog.series]
    stored += [
        column.metric
        for part in catalog.parts
        for table in part.info.tables.values()
        for column in table.columns.values()
        if column.metric
    ]
    return [
        _resource(
            _id("recorded", catalog.root.name, name), "RecordedMetric",
            {"name": name, "unit": one.unit, "kind": str(one.kind), "quantity": one.quantity, "scope": one.scope},
        )
        for name, one in sorted({metric.name: metric for metric in stored}.items())
    ]  # fmt: skip


def write_linked_data(path: Path, catalog: Catalog, definitions: Definitions, result: Result) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise HpcperfError(f"{path} is a folder, or its folder does not exist. Name a file, such as findings.jsonld.")
    if path.exists() and path.is_file() and path.suffix.lower() not in (".json", ".jsonld"):
        raise HpcperfError(f"{path} exists and is no JSON file, so it was left alone. Name another.")
    store = catalog.root.name
    graph = [_finding(store, number, row) for number, row in enumerate(result.rows(), 1)]
    for row in result.details["efficiencies"].rows():
        name = row.pop("run")
        graph.append(_resource(_id("run", store, name), "Run", {"name": name} | row))
    for row in result.details["properties"].rows():
        links = {"run": _id("run", store, row["run"]), "property": _id("property", row["property"])}
        graph.append(_resource(_id("check", store, row["run"], row["property"]), "Check", row | links))
    graph += [_property(definitions, found) for found in definitions.properties.values()]
    graph += [_metric(definitions, metric) for metric in definitions.metrics.values()]
    for name, (unit, description) in _BUILT_IN.items():
        fields = {"name": name, "unit": unit, "description": description}
        graph.append(_resource(_id("measure", name), "Measure", fields))
    document = {"@context": _CONTEXT, "@graph": graph + _sensors(catalog)}
    path.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="utf-8")
