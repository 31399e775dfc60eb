"""What a series says of itself as a meter: whether it is one, and what it covers. See docs/meters.md."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hpcperf.model.units import dimension_of
from hpcperf.store.series import Series

#: The label of a series that a model made. It is no meter, and counts only where `--meter` names it.
ESTIMATE = ("origin", "estimate")

_SUPPLY = r"\b(psu?|pws|supply)\b"
#: What a meter covers, told from the words of its name and labels. The first that matches counts.
_LEVELS = (
    ("node", r"\b(psys|acpi)\b"),
    ("other", r"\b(fans?|hdd|disks?|drives?|nvme|ssd|nic|pch|riser|other|hwmon|cooling|pumps?|hvac|chillers?)\b"),
    ("core", r"\bgfx\b|\b(power|rapl) energy gpu\b"),  # graphics inside the package
    ("device", r"\b(gpus?|device|acc|accel|accelerator|nv|nvml|nvidia|dcgm|rocm|amdgpu)\b"),
    ("core", r"\b(cores?|cor|pp|uncore|hwthread)\b"),
    ("memory", r"\b(dram|ram|mem|memory|dimms?)\b"),
    ("package", r"\b(package|pkg|socket|cpus?|rapl|processor)\b"),
    ("supply", rf"(?=.*{_SUPPLY}).*\b(dc|out|output|pout)\b"),
    ("wall", rf"\b(wall|pdu|outlet|mains|ac)\b|{_SUPPLY}"),
    ("node", r"\b(node|system|sys|platform|total|host|bmc|dcmi|board|server|chassis)\b"),
)
PLAIN_WORD = re.compile(
    r"power|pwr|energy|consum(ption|ed)|usage|draw|meter|ipmi|(micro|milli|kilo)?(joule|watt)s?|[umk]?[wj]h?"
    r"|count(er)?|ave|avg|average|mean|instant(aneous)?|active|input|mmio|value|reading|\d+(s|sec|min|h)"
)
_NOT_A_READING = re.compile(r"\b(min|max|minimum|maximum|peak|limit|cap|capacity|budget)\b")
#: A model's estimates for the programs on a node, which divide a meter.
_SHARE = re.compile(r"\b(container|process|pod|vm|cgroup)\b")
_MEASURED_TARGETS = ("rapl", "all", "system")
WHOLE = re.compile(r"\b(total|all|sum|global)\b")

_NAMING_LABELS = ("sensor", "name", "chip")
#: Labels that say what is measured even where the metric's name says so too, as in rapl{zone=dram}.
_DOMAIN_LABELS = re.compile(
    r"(.*_)?(domain|zone|component|scope|rail|meter|device|socket|package|core|cpu)(_name|_id)?"
)
#: Labels that say nothing of what a meter covers, whatever words they hold.
_IGNORED_LABELS = re.compile(
    r"(.*_)?(path|id|uuid|pod|namespace|container|service|endpoint|exe|cmdline|comm|version|model_?name|job|replica"
    r"|instance|host|hostname|server|node|cluster|partition|queue|group|role)|(container|pod|vm)_.*|prometheus"
    r"|occurrence|target"
)


class Traits(NamedTuple):
    level: str
    #: The words that describe it, with # for each index. Meters that have the same are peers, and are added.
    words: tuple[str, ...]
    is_share: bool


def _words(text: str) -> list[str]:
    """`PSU1 AC` as psu, #, ac. A number with a unit, as in `12V` or `avg_5min`, is no index."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=Watt|Power|Pwr)", " ", text).lower()
    spaced = re.sub(r"(?<=joules)_total$|(?<=power)(?=min|max|av[eg]|mean)", " ", spaced)  # _total marks a counter
    words = re.findall(r"\d+[ _]?(?:v|s|sec|min|h)(?![a-z])|\d+|[^\W\d_]+", spaced)
    return ["#" if re.fullmatch(r"\d+|[a-d]", word) else re.sub("[ _]", "", word) for word in words]


def _level(words: Iterable[str]) -> str:
    text = " ".join(words)
    return next((level for level, pattern in _LEVELS if re.search(pattern, text)), "")


def label_words(key: str, value: str) -> list[str]:
    """What a label says of a meter. A value that says nothing is an index of its key, as in socket # or mode #."""
    words = _words(value)
    if _IGNORED_LABELS.fullmatch(key) and not _DOMAIN_LABELS.fullmatch(key):
        return [word for word in words if word == "mmio" or (key == "target" and value in ("rapl", "global"))]
    is_telling = key in _NAMING_LABELS or _level(words) or WHOLE.search(value.lower())
    return words if is_telling and set(words) != {"#"} else [*_words(key), "#"]


@lru_cache(1 << 16)
def _read_traits(name: str, alias: str, labels: tuple[tuple[str, str], ...]) -> Traits:
    certain = _words(name)
    doubtful: list[str] = []
    is_share = bool(_SHARE.search(" ".join(certain))) or dict(labels).get("target", "all") not in _MEASURED_TARGETS
    # The name that the user gave goes before the source's.
    certain += _words(alias) if not _level(certain) and _level(_words(alias)) else []
    for key, value in labels:
        if key in _NAMING_LABELS or _DOMAIN_LABELS.fullmatch(key):
            certain += label_words(key, value)
        else:
            doubtful += label_words(key, value)
    # A site's own labels, such as type=gpu for a kind of node, count only where nothing else tells.
    is_named = _level(certain) or any(key in _NAMING_LABELS for key, _ in labels)
    telling = certain if is_named else certain + doubtful
    is_plain = is_share or all(PLAIN_WORD.fullmatch(word) for word in telling)
    is_of_nvidia_smi = any(text.startswith("power.draw") for text in (name, alias))
    level = "device" if is_of_nvidia_smi else _level(telling) or ("node" if is_plain else "other")
    return Traits(level, (*certain, *doubtful), is_share)


def traits_of(series: Series) -> Traits:
    return _read_traits(series.metric.name, "".join(series.metric.aliases[:1]), tuple(sorted(series.labels.items())))


def is_estimate(series: Series) -> bool:
    return series.labels.get(ESTIMATE[0]) == ESTIMATE[1]


def is_meter(series: Series) -> bool:
    metric = series.metric
    return (
        not is_estimate(series)
        and dimension_of(series.unit) == metric.quantity in ("energy", "power")
        and metric.kind.is_amount == (metric.quantity == "energy")
        # A device's label may be its product's name, such as GPU Max.
        and not _NOT_A_READING.search(" ".join(_words(metric.name) if series.device else traits_of(series).words))
    )


def level_of(series: Series) -> str:
    """What a meter covers: wall, supply, node, package, memory, core, device or other."""
    return traits_of(series).level
