"""One cause is one finding: what another finding accounts for becomes a part of that."""

import math

from hpcperf.diagnosis.findings import Finding
from hpcperf.diagnosis.language.definitions import Definitions

#: Other findings account for one if together they are at least this share as severe.
_MOST_OF_IT = 0.5


def _can_host(host: Finding, finding: Finding) -> bool:
    """They name a culprit in common, if the one to be folded names any."""
    return not finding.culprits or not set(host.culprits).isdisjoint(finding.culprits)


def reporter(finding: Finding) -> Finding:
    return reporter(finding.part_of) if finding.part_of else finding


def fold(definitions: Definitions, findings: list[Finding]) -> list[Finding]:
    """Sets `part_of`, and gives all the findings, the most severe first."""
    ordered = sorted(findings, key=lambda one: (math.isnan(one.severity), -one.severity, one.property.name, one.ranks))
    for finding in ordered:
        wanted = {*finding.property.explained_by, *finding.property.explains}
        hosts = [
            host
            for host in ordered
            if wanted.intersection(definitions.lineage(host.property.name))
            and not (finding.property.explains and host.property.explains)
            and reporter(host) is not finding
            and _can_host(host, finding)
        ]
        # What explains another finding is a part of it however large it is, if they share a culprit.
        is_its_cause = finding.property.explains and finding.culprits
        covered = sum(one.severity for one in dict.fromkeys(map(reporter, hosts)))
        if hosts and (is_its_cause or covered >= _MOST_OF_IT * finding.severity):
            same_place = [host for host in hosts if host.keys.get("region") == finding.keys.get("region")]
            finding.part_of = (same_place or hosts)[0]
    return ordered
