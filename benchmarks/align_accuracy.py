"""How often `align` accepts a sensor's clock, how often wrongly, and how often `error` covers the truth.

Each trial is a seeded run of four phases and a meter of 1 Hz with 3 W of noise, imported and aligned as a user would.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import hpcperf
from hpcperf.model.errors import HpcperfError

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from skewed import Program, meter_table, write_mpi_trace

KINDS = ("counter", "mean", "instant")


def related(seed, typical, drift=0.0, noise=3.0, seconds=None):
    random = np.random.default_rng([seed, 2])
    program = Program.random(seed, seconds or random.uniform(200, 900), typical)
    kind, ahead = KINDS[seed % 3], random.uniform(-20, 20)
    time, values = program.readings(kind, seed, noise=noise)
    return program, kind, time + ahead + drift * time, values, ahead


def wandering(seed, typical):
    """The meter also follows something slow that the trace does not show."""
    program, kind, time, values, ahead = related(seed, typical)
    walk = np.cumsum(np.random.default_rng([seed, 3]).normal(0, 2, len(time)))
    walk -= min(walk.min(), 0)
    return program, kind, time, values + (np.cumsum(walk) if kind == "counter" else walk), ahead


def unrelated(seed):
    """Another program's meter, a random walk, or noise."""
    random = np.random.default_rng([seed, 4])
    seconds, typical = random.uniform(100, 900), random.choice([0.2, 3, 10, 30, 80])
    kind = KINDS[seed % 3]
    time, values = Program.random(seed + 10**6, seconds, typical).readings(kind, seed, noise=random.choice([1, 3, 15]))
    if seed % 4 == 0:
        kind, values = "instant", 500 + np.cumsum(random.normal(0, 2, len(time))) * (seed % 8) / 4
        values += random.normal(0, 3, len(time))
    return Program.random(seed, seconds, typical), kind, time, values, None


def periodic(seed):
    """The pattern goes on before and after the part of it that was traced."""
    random = np.random.default_rng([seed, 5])
    lengths = random.uniform(0.5, 1.5, 3) * random.choice([0.3, 2, 10, 30])
    seconds, kind = random.uniform(200, 600), KINDS[seed % 3]
    time, values = Program.periodic(seconds + 4 * lengths.sum(), lengths).readings(kind, seed)
    return Program.periodic(seconds, lengths), kind, time - 2 * lengths.sum(), values, None


CASES = {
    "Phases of 0.2 s": lambda seed: related(seed, 0.2),
    "Phases of 3 s": lambda seed: related(seed, 3),
    "Phases of 15 s": lambda seed: related(seed, 15),
    "Phases of 0.2 s, 20 W of noise": lambda seed: related(seed, 0.2, noise=20),
    "Phases of 3 s, a wandering load": lambda seed: wandering(seed, 3),
    "Phases of 0.2 s, a drift of 500 ppm": lambda seed: related(seed, 0.2, drift=5e-4),
    "Phases of 0.2 s for 3 h, 50 ppm": lambda seed: related(seed, 0.2, drift=5e-5, seconds=10_800),
    "An unrelated signal": unrelated,
    "A periodic pattern": periodic,
}


def sensor_trial(folder, case, seed):
    program, kind, time, values, ahead = case(seed)
    hpcperf.ingest(folder, program.table(), format="intervals", run="run")
    column = [] if kind == "counter" else [f"power=power[W]:{kind}"]
    store = hpcperf.ingest(folder, meter_table(time, values, kind), column=column)
    try:
        return [(row, ahead) for row in hpcperf.align(store).rows()]
    except HpcperfError:
        return [({"accepted": False}, ahead)]


def rank_trial(folder, patterns, drift, seed):
    random = np.random.default_rng([seed, 6])
    ahead, drifts = (np.append(0, random.uniform(-most, most, 7)) for most in (0.1, drift))
    trace, _ = write_mpi_trace(folder / "trace", seed, ahead, 60, drifts, patterns)
    return list(zip(hpcperf.align(hpcperf.ingest(folder / "store", trace)).rows(), ahead, strict=True))[1:]


def summary(title, outcomes):
    accepted = [(row, truth) for row, truth in outcomes if row["accepted"]]
    cells = [title, f"{len(accepted)} of {len(outcomes)}"]
    if accepted and accepted[0][1] is not None:
        missed = np.array([abs(row["offset"] - truth) for row, truth in accepted])
        covered = np.mean(missed <= [row["error"] for row, _ in accepted])
        drifting = np.mean([row["drift"] != 0 for row, _ in accepted])
        cells += [f"{np.median(missed) * 1e3:.2g}", f"{missed.max() * 1e3:.3g}", f"{covered:.0%}", f"{drifting:.0%}"]
    print("| " + " | ".join(cells + [""] * (6 - len(cells))) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the cases whose title holds this")
    options = parser.parse_args()
    trials = {title: lambda folder, seed, case=case: sensor_trial(folder, case, seed) for title, case in CASES.items()}
    trials["Ranks, collectives"] = lambda folder, seed: rank_trial(folder, ("ring", "allreduce"), 0, seed)
    trials["Ranks, collectives, 200 ppm"] = lambda folder, seed: rank_trial(folder, ("ring", "allreduce"), 2e-4, seed)
    trials["Ranks, messages only"] = lambda folder, seed: rank_trial(folder, ("ring", "back"), 0, seed)
    print(
        "| Case | Accepted | Median miss (ms) | Worst (ms) | Within `error` | With a drift |\n|---|--:|--:|--:|--:|--:|"
    )
    for title, trial in ((title, trial) for title, trial in trials.items() if options.only in title):
        outcomes = []
        for seed in range(options.first_seed, options.first_seed + options.trials):
            with tempfile.TemporaryDirectory() as folder:
                outcomes += trial(Path(folder), seed)
        summary(title, outcomes)


if __name__ == "__main__":
    main()
