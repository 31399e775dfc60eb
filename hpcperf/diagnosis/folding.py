"""One cause is one finding: what another finding accounts for becomes a part of that."""

import math

from hpcperf.diagnosis.findings import Finding
from hpcperf.diagnosis.language.definitions import Definitions
from hpcperf.diagnosis.language.vocabulary import CAUSE

#: Other findings account for one if together they are at least this share as severe.
_MOST_OF_IT = 0.5


def _is_wanted(definitions: Definitions, host: Finding, finding: Finding) -> bool:
    """One explanation is not folded into another, unless its definition says so."""
    lineage = set(definitions.lineage(host.property.name))
    explains_it = not lineage.isdisjoint(finding.property.explains) and not host.property.explains
    return explains_it or not lineage.isdisjoint(finding.property.explained_by)


def _can_host(host: Finding, finding: Finding) -> bool:
    """They are of one cause of waits; or they name a culprit in common, if the one to be folded names any."""
    if CAUSE in host.keys and CAUSE in finding.keys:
        return bool(host.keys[CAUSE] == finding.keys[CAUSE])
    return not finding.culprits or not set(host.culprits).isdisjoint(finding.culprits)


def _has_same_cause(finding: Finding, hosts: list[Finding]) -> bool:
    """The hosts blame its culprits in its region; or it tells what is the matter with their culprits."""
    if finding.property.explains:
        return bool(finding.culprits)
    region = finding.keys.get("region")
    blamed = {rank for host in hosts if region in (None, host.keys.get("region", region)) for rank in host.culprits}
    return bool(finding.culprits) and blamed.issuperset(finding.culprits)


def reporter(finding: Finding) -> Finding:
    return reporter(finding.part_of) if finding.part_of else finding


def fold(definitions: Definitions, findings: list[Finding]) -> list[Finding]:
    """Sets `part_of`, and gives all the findings, the most severe first."""
    ordered = sorted(findings, key=lambda one: (math.isnan(one.severity), -one.severity, one.property.name, one.ranks))
    for finding in ordered:
        hosts = [
            host
            for host in ordered
            if _is_wanted(definitions, host, finding) and reporter(host) is not finding and _can_host(host, finding)
        ]
        covered = sum(one.severity for one in dict.fromkeys(map(reporter, hosts)))
        if hosts and (_has_same_cause(finding, hosts) or covered >= _MOST_OF_IT * finding.severity):
            same_place = [host for host in hosts if host.keys.get("region") == finding.keys.get("region")]
            finding.part_of = (same_place or hosts)[0]
    return ordered
