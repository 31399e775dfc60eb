"""What each format's first 64 KiB look like."""

import re

_JOB_DATA = (
    r'\A\s*\{\s*"[^"]+"\s*:\s*\{\s*("(node|socket|memoryDomain|core|hwthread|accelerator)"\s*:\s*\{\s*)?'
    r'"(unit|scope|timestep|series|statisticsSeries)"\s*:(?=.*"(hostname|node_id|timestep)"\s*:)'
)
_JOB_META = (
    r'\A\s*\{(?!\s*"jobs"\s*:)'  # a REST API's list of jobs
    r'(?:(?=.*"jobId"\s*:)(?=.*"startTime"\s*:)(?=.*"(numNodes|resources)"\s*:)'
    r'|(?=.*"job_id"\s*:)(?=.*"cluster_id"\s*:)(?=.*"start_time"\s*:))'
)
CLUSTERCOCKPIT = re.compile(f"{_JOB_DATA}|{_JOB_META}", re.DOTALL)

PROMETHEUS = re.compile(
    r'\A\s*[\[{](?:.*"resultType"\s*:\s*"|(?=.*"metric"\s*:\s*\{).*"values?"\s*:\s*\[|\s*"status"\s*:\s*"error".*"errorType")',
    re.DOTALL,
)

_REPORT_CSV = r'\A(?=[^\n]*\b(power|time_enabled|socket"?,"?cpu)\b)("?(timestamp|sensor|target)"?,){3}'
_REPORT_JSON = r'\A\s*[\[{](?=.*"timestamp"\s*:)(?=.*"sensor"\s*:)(?=.*"target"\s*:)(?=.*"(power|groups)"\s*:)'
POWERAPI = re.compile(f"{_REPORT_CSV}|{_REPORT_JSON}", re.DOTALL)

LDMS_HEADER = r'#"?(?:Time"?, ?"?Time_usec|timestamp"?,"?producer)\b'
# Without a header, a row shows itself by repeating its stamp's fraction in the second cell.
LDMS = re.compile(rf'\A(?:{LDMS_HEADER}|\d{{10}}\.(?=\d{{6}},)0*(\d+), ?\1, ?[\w"])')

_TURBOSTAT_COLUMN = r"Time_Of_Day_Seconds|(?:Avg|Bzy|TSC)_MHz|Busy%|(?:Pkg|Cor|RAM|GFX|Sys)(?:Watt|_J)|(?:Core|Pkg)Tmp"
TURBOSTAT_HEADER = rf"^[ \t]*(?:[\w%.+-]+[ \t]+)*(?:{_TURBOSTAT_COLUMN})(?:[ \t]+[\w%.+-]+)*[ \t\r]*$"
# A table that someone made of turbostat's output has a time column of its own.
_OTHER_TIME = r"(?![^\n]*\b(?i:t|ts|time(_?stamp|_[mun]?s)?|date(time)?|epoch|elapsed|seconds)\b)"
_ONLY_NAMES = r"(?=[\w%.+\- \t\r]*+$)"  # which spares the header's pattern trying every name of another line
TURBOSTAT = re.compile(rf"^turbostat (version|v\d)|^{_ONLY_NAMES}{_OTHER_TIME}{TURBOSTAT_HEADER}", re.MULTILINE)

_STATUS = r"(?:ok|ns|[lu]?(?:nc|cr|nr))"
IPMI = re.compile(
    r"^[^|\n]{1,40}\|(?:"
    rf" (?:-?[\d.]+ [^|\n]+|0x\w\w|no reading|disabled|Not Readable) *\| {_STATUS}[ \r]*$"  # sdr
    rf"| [0-9A-F]{{2}}h \| {_STATUS} +\|"  # sdr elist
    r"| \S+ +\| (?:degrees [CF]|Watts|Volts|RPM|Amps|discrete) *(?:\|[^|\n]*){7}$"  # sensor
    r")|^[ \t]*Instantaneous power reading:",
    re.MULTILINE,
)

_NAME = r"(?:[^ ,=\\\n]|\\.)+"
INFLUX = re.compile(
    rf"\A(?:(?:#.*|CREATE DATABASE .*|[ \r]*)\n)*+(?!__rec)(?:[^ ,\\\n]|\\.)+(?:,{_NAME}={_NAME})* "
    rf'{_NAME}=(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?[iu]?|"(?:[^"\\]|\\.)*"|(?i:t|f|true|false))(?:,| -?\d+\s|\r?\n| -?\d+\Z)'
)
