"""An archive's global definitions, as plain records.

They are read through the low-level callbacks, since `otf2.reader` refuses EZTrace's repeated and unordered ids.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import _otf2

from hpcperf.readers.otf2.library import c_function, check_anchor, explained, open_reader, require_whole
from hpcperf.readers.source import Source

_FIELDS = {
    "ClockProperties": "ticks_per_second global_offset length realtime",
    "String": "ref text",
    "SystemTreeNode": "ref name class parent",
    "SystemTreeNodeDomain": "ref domain",
    "LocationGroup": "ref name type parent creator",
    "Location": "ref name type events group",
    "Region": "ref name canonical description role paradigm flags",
    "Group": "ref name type paradigm flags members",
    "Comm": "ref name group",
    "InterComm": "ref name first second",
    "MetricMember": "ref name description type mode value_type base exponent unit",
    "MetricClass": "ref members occurrence",
    "MetricInstance": "ref class recorder scope_type scope",
    "Parameter": "ref name",
    "CallingContext": "ref region source parent",
}

_StringCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_char_p)
_SET_STRING_CALLBACK = c_function("OTF2_GlobalDefReaderCallbacks_SetStringCallback", ctypes.c_void_p, _StringCallback)

Record = dict[str, Any]


def read_definitions(source: Source) -> dict[str, list[Record]]:
    """The definitions by type, each a dictionary of the fields in `_FIELDS`, with enumerations as integers."""
    assert source.path is not None
    check_anchor(source)
    found: dict[str, list[Record]] = {kind: [] for kind in _FIELDS}

    def collector(kind: str) -> Callable[..., None]:
        def collect(_: object, *values: Any) -> None:
            plain = (getattr(value, "value", value) for value in values)
            found[kind].append(dict(zip(_FIELDS[kind].split(), plain, strict=False)))

        return collect

    # The bindings' own callback fails on a name that is not UTF-8.
    @_StringCallback  # type: ignore[untyped-decorator]
    def collect_string(_: object, ref: int, text: bytes) -> int:
        found["String"].append({"ref": ref, "text": text.decode("utf-8", "replace")})
        return 0

    path = source.path.with_suffix(".def")
    with open_reader(source) as reader, explained(source, path.name):
        require_whole(source, reader, path, path.name)
        definitions = _otf2.Reader_GetGlobalDefReader(reader)
        if not definitions:
            raise source.error("the definitions are damaged.", path.name)
        callbacks = _otf2.GlobalDefReaderCallbacks_New()
        collectors = {kind: collector(kind) for kind in _FIELDS}  # the library does not keep them alive
        for kind, collect in collectors.items():
            getattr(_otf2, f"GlobalDefReaderCallbacks_Set{kind}Callback")(callbacks, collect)
        _SET_STRING_CALLBACK(callbacks, collect_string)
        _otf2.Reader_RegisterGlobalDefCallbacks(reader, definitions, callbacks, None)
        _otf2.GlobalDefReaderCallbacks_Delete(callbacks)
        count = _otf2.Reader_ReadAllGlobalDefinitions(reader, definitions)
        if count < _otf2.Reader_GetNumberOfGlobalDefinitions(reader):
            raise source.error("the definitions end early.", f"{path.name}, definition {count:,}")
    if not found["ClockProperties"] or not found["ClockProperties"][-1]["ticks_per_second"]:
        raise source.error("the archive does not define its clock.", path.name)
    return found
