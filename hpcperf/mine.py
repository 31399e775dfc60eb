"""Mine text logs and job records: a function for each subcommand of `hpcperf mine`."""

from hpcperf.api.mine import anomalies, jobs, stages, templates

__all__ = ["anomalies", "jobs", "stages", "templates"]
