"""Schedulers' accounting logs (Slurm, Grid Engine, PBS, SWF) as jobs and steps. See docs/schedulers.md."""

from dataclasses import replace

from hpcperf.readers.options import Options
from hpcperf.readers.part import Part
from hpcperf.readers.schedulers import sacct_header
from hpcperf.readers.source import Format, ReadTask, Source


def _read_sacct(part: Part) -> None:
    from hpcperf.readers.schedulers import sacct

    sacct.read(part)


SACCT = Format("sacct", sacct_header.recognises, lambda source, options: [_read_sacct])
FORMATS = [SACCT]


def unless_sacct(table: Format) -> Format:
    """The plain table, but for a file whose `--header` is a list of sacct's fields, which its content cannot show."""

    def plan(source: Source, options: Options) -> list[ReadTask]:
        is_sacct = source.path is not None and sacct_header.are_sacct_names(options.header, abbreviated=True)
        return (SACCT if is_sacct else table).plan(source, options)

    return replace(table, plan=plan)
