"""`hpcperf.heat`."""

from hpcperf.analysis import heat as analysis
from hpcperf.api.arguments import Length, Names
from hpcperf.api.correlate import Moment, selection_of
from hpcperf.api.handle import StorePath, catalog_of
from hpcperf.model.result import Result


def heat(
    store: StorePath,
    *,
    by: str | None = None,
    cooling: bool = False,
    temperature: str | None = None,
    power: str | None = None,
    run: str | None = None,
    node: Names = (),
    since: Moment = None,
    until: Moment = None,
    step: Length | None = None,
    meter: str | None = None,
) -> Result:
    """Fit a temperature to the power that heats it, and give the degrees of each node, rack, phase or job.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    by
        `node` or `rack` for the model of each, and which run hot; `phase` or `job` for the degrees that each adds.
        By default `phase` if `run` is given, and else `node`.
    cooling
        Fit the cooling plant's power to the IT load and the outdoor temperature instead. That is the default where
        no node has a temperature.
    temperature, power
        The metrics, where the store has several. With `cooling`, the outdoor temperature and the plant's power.
    run, node, since, until, step, meter
        As for `correlate`.

    Returns
    -------
    Result
        A row for each node, rack, phase or job, the hottest first. `details["fit"]` has a fit beside its measurement.
    """
    catalog = catalog_of(store)
    selection = selection_of(catalog, run, node, since, until, step, None, meter)
    return analysis.heat(catalog, by, cooling=cooling, temperature=temperature, power=power, selection=selection)
