"""What each format's first 64 KiB look like."""

import re

#: A tar archive, with one of these among its first members.
CUBE = re.compile(
    rb"\A(?=.{257}ustar)(?:.{512})*?(?=.{257}ustar)(\./)?(\d+\.(data|index)|anchor\.xml|remapping\.spec)\0", re.DOTALL
)
#: The version, and the number 6567223 in either byte order.
DARSHAN = re.compile(rb"\A\d\.\d\d\0.{3}(75d\0{5}|\0{5}d57)", re.DOTALL)
HPCTOOLKIT = re.compile(rb"\AHPCTOOLKIT(meta|prof|ctxt|trce)")
HPCTOOLKIT_XML = re.compile(rb"\A\s*<\?xml.*?<(!DOCTYPE )?HPCToolkitExperiment", re.DOTALL)
#: A schema as large as Nsight's is moved from the first page to wherever the file then ends.
NSIGHT = re.compile(
    rb"\ASQLite format 3\0(.*?(StringIds|CUPTI_ACTIVITY_|TARGET_INFO_|NVTX_EVENTS|ENUM_NSYS_)|.{84}\x05(?!.*CREATE ))",
    re.DOTALL,
)
NVTX = re.compile(
    rb"(?im)^(?=[^\n]{0,400}\bStart\b)(?=[^\n]{0,400}\bRange ?Stack\b)[^\n]{0,400}\b(Dur ?Non ?Child|Lvl)\b"
)
NSIGHT_GPU = re.compile(rb"(?im)^(?=[^\n]{0,400}\bStart\b)(?=[^\n]{0,400}\bCorrId\b)[^\n]{0,400}\bStrm\b")
TAU = re.compile(rb"\A\s*\d+ templated_functions")
_TITLE = rb"\A([^\n]*\n){0,4}?\s*"
GEOPM_REPORT = re.compile(_TITLE + rb"(##### geopm |GEOPM Version:)")
GEOPM_TRACE = re.compile(_TITLE + rb'"?# ?"?geopm_version"? ?:')
MEMORY_SAMPLES = re.compile(
    rb"(?im)^(?=[^\n]{0,400}\bvariable\b)(?=[^\n]{0,400}\blatency\b)(?=[^\n]{0,400}\btime\b)"
    rb"[^\n]{0,600}\b(data_?source|data_src|xidx|hit_type)\b"
)

_SAMPLE = rb"[^\n#][^\n]{0,63}? {1,32}+-?\d+(/-?\d+)? +(\[-?\d+\] +)?([A-Za-z]+ +)?([\d-]{10} [\d:.]+ +)?\d+\.\d{3,9}: "
_SAMPLE = rb"(?:%s| *\d+\.\d{6,9}: (?=[ \d]{10} ))" % _SAMPLE
_FRAME = rb"(?:\t *| {4,})(?=[a-f]*\d)[0-9a-f]+ [^\n]* \([^\n]+\)\r?\n"
#: A line that ends with an event, and a frame that has perhaps lost its indent; or a line with a stamp and an event.
_SURE_SAMPLE = (
    rb"[^\n]{1,64}? [\d/]+ [^\n]{0,200}\w: ?\r?\n[ \t]*[0-9a-f]{4,16} [^\n]* \([^\n]+\)\r?\n|"
    rb"%s[ \d]{10} +[\w/]\S*: " % _SAMPLE
)
#: With no stack, a line has the command in 16 columns, and ends with the instruction, its symbol and its file.
_FLAT_SAMPLE = (
    rb"(?= )[^\n]{15}\S [^\n]{0,200} (?=[ 0-9a-f]{15}[0-9a-f] ) *[0-9a-f]{4,} \S[^\n]{0,2000} \([/\[][^\n]+\)\r?\n"
)
PERF_SCRIPT = re.compile(
    rb"\A# =+\s+# captured on|"
    rb"\A(?:[^\n]*+\n){0,20}?(?:%s|%s)|"  # perf's warnings may come first
    rb"\A(?:(?:#[^\n]*|[ \r]*)\n)*+"
    rb"(?:%s(?:[ \d]*[\w/][^\s]*: ?|PERF_RECORD_|[ \r]*\n\t| *[0-9a-f ]{16} \S)|"
    rb"[^\n]*\n(?:%s|\t[ 0-9a-f]{15}[0-9a-f] [^\n]+\n[\t\n]|\t +[0-9a-f]+ [^\n]+\n\t))"
    % (_SURE_SAMPLE, _FLAT_SAMPLE, _SAMPLE, _FRAME)
)

_COUNT = rb"(\d[\d.,]*|<not \w+>)"
_STAT_CSV = (
    rb'[ "]*\d+[.,]\d{6,9}"?(?P<s>[^\w\n.<"]{1,3})([^\n]{1,40}(?P=s))?"?%s"?(?P=s)'
    rb'[^\n]{0,40}?[a-zA-Z][^\n]{0,300}(?P=s)"?\d+"?(?P=s)"?\d{1,3}[.,]\d\d\b'
)
#: In early versions, a line ends with its event.
_OLD_STAT_CSV = rb" {1,5}\d+\.\d{9}(?P<t>[,;\t|])(CPU\d+(?P=t))?%s(?P=t)(\w*(?P=t))?[a-zA-Z][\w:./-]+\r?$"
_STAT_TABLE = rb"# +time [^\n]*counts +(unit +)?events"
_STAT_JSON = rb'\{[^\n]*"counter-value" ?:'
PERF_STAT = re.compile(
    rb"^(?:%s|%s|%s|%s)|\A(#[^\n]*+)?\s*+Performance counter stats for "
    % (_STAT_CSV % _COUNT, _OLD_STAT_CSV % _COUNT, _STAT_TABLE, _STAT_JSON),
    re.MULTILINE,
)

#: Files that a tool has to convert first, by their first bytes.
CONVERSIONS = {
    b"PERFILE2": "perf's own recording. Import the output of: perf script --header -F +pid -i FILE",
    b"NVIDIA Tegra Profiler Report": "a report of Nsight Systems. Import the output of: nsys export -t sqlite FILE",
    b"# darshan log version": "darshan-parser's text. Import the .darshan file itself",
    b"<profile_xml>": "a merged TAU profile. Import the files that `paraprof --dump FILE` makes of it",
    b"HPCRUN-profile": "a raw measurement of hpcrun. Import the database that hpcprof makes of it",
}
