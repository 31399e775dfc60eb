"""Seeded worlds whose drivers, gains and degrees are known. They share no code with the analyses.

Each node is a simulation of its own, so one import holds many.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import ndimage, signal

START = pd.Timestamp("2026-02-01", tz="UTC")
EFFECTS = {"cpu_freq": 0.012, "mem_bw": 0.11}
GAIN, IDLE_WATTS = 0.1, 100.0
PHASE_WATTS = {"solve": 320.0, "halo": 210.0, "write": 140.0}


def autoregressive(random, rows, kept):
    """Stationary, with a standard deviation of 1."""
    shocks = random.normal(size=rows) * np.sqrt(1 - kept**2)
    return signal.lfilter([1], [1, -kept], shocks, zi=[kept * random.normal()])[0]


def smoothed(random, rows, smooth):
    return smooth(random.normal(size=rows + 400))[200:-200]


SLOW = {
    "AR(1), 0.98": lambda random, rows: autoregressive(random, rows, 0.98),
    "AR(1), 0.999": lambda random, rows: autoregressive(random, rows, 0.999),
    "random walk": lambda random, rows: random.normal(size=rows).cumsum(),
    "random walk with noise": lambda random, rows: random.normal(size=rows).cumsum() + 3 * random.normal(size=rows),
    "moving average": lambda random, rows: smoothed(random, rows, lambda x: ndimage.uniform_filter1d(x, 50)),
    "Gaussian smoothing": lambda random, rows: smoothed(random, rows, lambda x: ndimage.gaussian_filter1d(x, 15)),
    "steps": lambda random, rows: random.normal(size=rows)[np.cumsum(random.random(rows) < 0.02)],
}


def lagged(values, time_constant, delay):
    """A first-order lag after a whole delay, both in steps. The first values are those of its warming up."""
    kept = np.exp(-1 / time_constant) if time_constant else 0.0
    delayed = np.r_[np.full(delay, values[0]), values][: len(values)]
    return values[0] + signal.lfilter([1 - kept], [1, -kept], delayed - values[0])


def table(node, step, columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame({"time": START + pd.to_timedelta(np.arange(rows) * step, "s"), "node": node, **columns})


def many(world, count, seed=0, **options):
    return pd.concat([world(np.random.default_rng([seed, n]), f"n{n}", **options) for n in range(count)])


def unrelated(random, node, kind, rows=600):
    return table(node, 10, {"y": SLOW[kind](random, rows), "x": SLOW[kind](random, rows)})


def planted(random, node, rows=1440, time_constant=9.0, delay=2, noise=0.15, kept=0.0, others=8, shared=0.0):
    """Frequency and memory traffic heat; network traffic follows memory traffic and does not. The step is 5 s."""
    length = rows + 500
    frequency, memory = (
        level + spread * autoregressive(random, length, 0.95) for level, spread in ((2300, 250), (95, 20))
    )
    load = EFFECTS["cpu_freq"] * frequency + EFFECTS["mem_bw"] * memory
    columns = {
        "cpu_temp (degC)": 22 + lagged(load, time_constant, delay) + noise * autoregressive(random, length, kept),
        "cpu_freq (MHz)": frequency,
        "mem_bw (GB/s)": memory,
        "net_bw (MB/s)": 200 + 8 * memory + 90 * autoregressive(random, length, 0.9),
        **{f"aux{n}": 50 + 8 * autoregressive(random, length, 0.985) for n in range(others)},
    }
    columns = {name: values[-rows:] for name, values in columns.items()}
    columns["cpu_temp (degC)"] += shared
    return table(node, 5, columns)


def _measured(random, node, watts, fine, step, time_constant, delay, offset=0.0):
    """From the power at `fine` moments in each step: the mean that each stamp ends, and the temperature at it."""
    heat = lagged(watts, time_constant * fine / step, round(delay * fine / step))[fine - 1 :: fine]
    noise = 0.15 * random.normal(size=len(heat)) + 0.3 * autoregressive(random, len(heat), 0.95)
    power = watts.reshape(-1, fine).mean(axis=1) + random.normal(0, 0.5, len(heat))
    frame = table(node, step, {"power": power, "cpu_temp (degC)": 22 + offset + GAIN * heat + noise})
    return frame.assign(time=frame["time"] + pd.Timedelta(seconds=step))


#: How to import the `power` of `busy_node` and `phased_node`.
POWER_COLUMN = "power=power[W]:mean"


def busy_node(random, node, number, rows=1000, offset=0.0):
    """Jobs with pauses between them, read every 10 s. Gives the readings, and the jobs with their true degrees."""
    fine, step = 10, 10
    watts, jobs, now = np.full(rows * fine, IDLE_WATTS), [], 300
    while (end := now + int(random.integers(400, 1200))) < len(watts) - 100:
        added = random.uniform(80, 300)
        watts[now:end] += added
        moments = [(START + pd.Timedelta(seconds=at)).strftime("%Y-%m-%dT%H:%M:%S") for at in (now, end)]
        job = {"JobID": number * 100 + len(jobs) + 1, "User": "user1", "State": "COMPLETED", "NodeList": node}
        jobs.append(job | {"Start": moments[0], "End": moments[1], "NCPUS": 8, "degrees": GAIN * added})
        now = end + int(random.integers(100, 400))
    readings = _measured(random, node, watts, fine, step, random.uniform(30, 90), random.uniform(0, 20), offset)
    return readings, pd.DataFrame(jobs)


def phased_node(random, node, seconds=600, longest=12.0):
    """One rank goes through the phases, with idle time around it. Gives each second's readings, and the intervals."""
    fine, margin = 20, 150
    watts, spans, now = np.full((seconds + 2 * margin) * fine, IDLE_WATTS), [], margin * fine
    while now < (margin + seconds - longest) * fine:
        phase = list(PHASE_WATTS)[len(spans) % len(PHASE_WATTS)]
        end = now + max(int(random.uniform(0.1, 1) * longest * fine), 1)
        watts[now:end] = PHASE_WATTS[phase]
        spans.append((*(START + pd.Timedelta(milliseconds=at * 1000 // fine) for at in (now, end)), phase))
        now = end
    intervals = pd.DataFrame(spans, columns=["start", "end", "region"]).assign(rank=0, node=node)
    return _measured(random, node, watts, fine, 1, random.uniform(10, 40), random.uniform(0, 3)), intervals


def write_jobs(path, jobs):
    jobs.drop(columns="degrees").to_csv(path, sep="|", index=False)
    return path


def covers(rows, column, truth):
    return (rows[f"{column}_low"] <= truth) & (truth <= rows[f"{column}_high"])


LOOP = {"solve": (0.2, 120.0), "halo": (0.06, 66.0), "reduce": (0.036, 36.0), "write": (0.6, 14.0)}
LOOP_GAIN, LOOP_TIME_CONSTANT = 0.2, 20.0


def looping_node(random, node, instant=False, offset=0.0, seconds=600):
    """A loop of `LOOP`'s seconds and added watts, which writes every tenth time, under a meter that is read each
    second by a clock `offset` seconds ahead. Gives the readings and the intervals."""
    fine, margin = 1000, 200
    watts, spans, now = np.full((seconds + 2 * margin) * fine, IDLE_WATTS), [], margin * fine
    for phase in itertools.cycle(["solve", "halo", "reduce"] * 10 + ["write"]):
        end = now + int(LOOP[phase][0] * random.uniform(0.6, 1.4) * fine)
        if end > (margin + seconds) * fine:
            break
        watts[now:end] += LOOP[phase][1]
        spans.append((*(START + pd.Timedelta(milliseconds=at) for at in (now, end)), phase))
        now = end
    heat = lagged(watts, LOOP_TIME_CONSTANT * fine, 3 * fine)[fine::fine]
    power = watts[fine::fine] if instant else watts.reshape(-1, fine).mean(axis=1)[:-1]
    columns = {"power": (power, 1.5), "cpu_temp (degC)": (20 + LOOP_GAIN * heat, 0.15)}
    readings = table(node, 1, {name: random.normal(*column) for name, column in columns.items()})
    readings["time"] += pd.Timedelta(seconds=1 + offset)
    return readings, pd.DataFrame(spans, columns=["start", "end", "region"]).assign(rank=0, node=node)
