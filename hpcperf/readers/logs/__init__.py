"""Text logs (syslog, journald, Slurm's daemons, or any layout that a pattern describes). See docs/logs.md."""

from hpcperf.readers.logs.layouts import layout_of
from hpcperf.readers.options import Options
from hpcperf.readers.source import Format, ReadTask, Source


def _plan(source: Source, options: Options) -> list[ReadTask]:
    from hpcperf.readers.logs.survey import plan

    return plan(source, options)


LOG = Format("log", lambda head: layout_of(head) is not None, _plan)
