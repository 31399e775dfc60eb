"""Seeded logs and job records with known contents: a workflow, a machine's syslog, its jobs, and its nodes' sensors."""

import heapq
from dataclasses import dataclass

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-03-02")
SLOPES = {"s04": 0.05, "s13": 0.2, "s22": 0.012}
WORKFLOW = r"(?P<time>\S+ \S+) (?P<node>\S+) (?P<message>.*)"


def stamp(seconds):
    return f"{START + pd.Timedelta(seconds=round(seconds, 3)):%Y-%m-%d %H:%M:%S.%f}"[:-3]


@dataclass
class Workflow:
    text: str
    #: A row for each execution: task, stage, node, size, duration.
    truth: pd.DataFrame


def workflow(seed, tasks=300, noise=0.05, slow_node=None, slow=(), paired=False, load_slope=0.0):
    """Thirty stages, three of which grow with the input's size, on eight nodes. Stage s09 can grow with the load."""
    rng = np.random.default_rng(seed)
    bases, speeds = rng.uniform(1, 12, 30), rng.normal(1, 0.01, 8)
    lines, truth, running = [], [], []
    for task, now in enumerate(np.cumsum(rng.exponential(20, tasks) * (1.1 + np.sin(np.arange(tasks) / 15)))):
        node, size = f"cn{task % 8}", int(rng.uniform(50, 1000))
        while running and running[0] < now:
            heapq.heappop(running)
        lines.append((now, f"{node} task={task} accepted size={size} objects={rng.integers(10, 5000)}"))
        for number, base in enumerate(bases):
            stage = f"s{number:02}"
            usual = base + SLOPES.get(stage, 0) * size + (load_slope * len(running) if stage == "s09" else 0)
            factor = speeds[task % 8] * (1.3 if node == slow_node else 1) * (3 if (task, stage) in slow else 1)
            duration = usual * factor * rng.lognormal(0, noise)
            if paired:
                now += 0.25
                lines.append((now, f"{node} task={task} stage={stage} started"))
            now += duration
            lines.append((now, f"{node} task={task} stage={stage} finished"))
            truth.append((str(task), stage, node, size, duration))
        heapq.heappush(running, now)
    text = "".join(f"{stamp(time)} {line}\n" for time, line in sorted(lines))
    return Workflow(text, pd.DataFrame(truth, columns=["task", "stage", "node", "size", "duration"]))


_USERS = ["root", "alice", "bob", "carol", "dave", "erin", "frank", "grace", "heidi", "ivan"]
#: Written for the tests, after the manner of common daemons. Each is one event.
MESSAGES = [
    ("sshd", "Accepted publickey for {user} from {ip} port {n} ssh2"),
    ("sshd", "pam_unix(sshd:session): session opened for user {user} by (uid={n})"),
    ("sshd", "pam_unix(sshd:session): session closed for user {user}"),
    ("sshd", "Received disconnect from {ip} port {n}:11: disconnected by user"),
    ("systemd", "Started Session {n} of user {user}."),
    ("crond", "({user}) CMD (run-parts {path})"),
    ("dhcpd", "DHCPREQUEST for {ip} from {mac} via eth{digit}"),
    ("dhcpd", "DHCPACK on {ip} to {mac} via eth{digit}"),
    ("ntpd", "synchronized to {ip}, stratum {digit}"),
    ("kernel", "[{n}.{n}] mlx5_core 0000:3b:00.{digit} ib{digit}: Link up"),
    ("kernel", "[{n}.{n}] mlx5_core 0000:3b:00.{digit} ib{digit}: Link down"),
    ("kernel", "Out of memory: Killed process {n} ({program}) total-vm:{n}kB, anon-rss:{n}kB"),
    ("kernel", "{program}[{n}]: segfault at {hex} ip {hex} sp {hex} error {digit}"),
    ("kernel", "Lustre: {n}:0:(client.c:{n}:ptlrpc_expire()) Request sent has timed out for slow reply"),
    ("smartd", "Device: {path} [SAT], temperature changed from {n} to {n}"),
    ("sudo", "{user} : TTY=pts/{digit} ; PWD={path} ; USER={user} ; COMMAND={path}"),
    ("postfix", "{hex}: to=<{user}@host{n}.example>, relay=local, delay={digit}, status=sent"),
    ("backup", "copied {n} {unit} to {path} at Mon Mar {digit} 10:00:00 2026"),
]


def message(rng, event):
    def digits():
        return f"{rng.integers(1 << 40):x}{rng.integers(10)}"

    values = {
        "user": lambda: rng.choice(_USERS),
        "program": lambda: rng.choice(["lmp", "python", "vasp", "gmx", "namd", "xhpl", "wrf", "su", "cpmd", "orca"]),
        "ip": lambda: ".".join(map(str, rng.integers(1, 255, 4))),
        "mac": lambda: ":".join(f"{byte:02x}" for byte in rng.integers(0, 256, 6)),
        "n": lambda: rng.integers(100_000),
        "digit": lambda: rng.integers(10),
        "hex": digits,
        "path": lambda: f"/{rng.choice(['etc', 'home', 'dev'])}/{rng.choice(_USERS)}",
        "unit": lambda: rng.choice(["kB", "MB"]),
    }
    return MESSAGES[event][1].format_map(type("Values", (dict,), {"__missing__": lambda _, key: values[key]()})())


def syslog(seed, lines=3000, hours=12, nodes=8):
    """A frame of lines in order of time, with the `event` of each and its `text` in rsyslog's format."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"seconds": np.sort(rng.integers(0, hours * 3600, lines))})
    frame["node"] = [f"cn{node}" for node in rng.integers(nodes, size=lines)]
    frame["event"] = rng.integers(len(MESSAGES), size=lines)
    frame["message"] = [message(rng, event) for event in frame["event"]]
    frame["time"] = (START + pd.to_timedelta(frame["seconds"], "s")).dt.tz_localize("UTC")
    frame["text"] = [
        f"{row.time.isoformat()} {row.node} {MESSAGES[row.event][0]}[{row.Index}]: {row.message}\n"
        for row in frame.itertuples()
    ]
    return frame


def jobs(seed, count=1200, foreseeable=True):
    """Three kinds of job. If failures are `foreseeable`, those with a short time limit mostly fail."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame({"JobID": np.arange(1, count + 1), "kind": kind})
    frame["JobName"] = [f"{['scan', 'solve', 'sort'][k]}_{n}" for n, k in enumerate(kind)]
    frame["User"] = rng.choice(_USERS[1:5], count)
    frame["TimelimitRaw"] = rng.choice([600, 1440], count, p=[0.25, 0.75])
    chance = np.where(frame["TimelimitRaw"] == 600, 0.9, 0.03) if foreseeable else 0.25
    frame["State"] = np.where(rng.random(count) < chance, rng.choice(["FAILED", "TIMEOUT"], count), "COMPLETED")
    frame["ExitCode"] = np.where(frame["State"] == "FAILED", "2:0", "0:0")
    frame["NNodes"] = np.array([1, 16, 2])[kind]
    frame["NCPUS"] = frame["NNodes"] * 32
    frame["ElapsedRaw"] = (np.array([120, 20_000, 3000])[kind] * rng.lognormal(0, 0.1, count)).astype(int)
    frame["efficiency"] = np.array([0.9, 0.95, 0.2])[kind] * rng.normal(1, 0.02, count)
    frame["ConsumedEnergyRaw"] = frame["ElapsedRaw"] * frame["NNodes"] * np.array([300, 500, 200])[kind]
    frame["submitted"] = np.cumsum(rng.exponential(600, count)).astype(int)
    frame["waited"] = (np.array([20, 9000, 400])[kind] * rng.lognormal(0, 0.3, count)).astype(int)
    return frame


def sacct(frame):
    def stamps(seconds):
        return (START + pd.to_timedelta(seconds, "s")).dt.strftime("%Y-%m-%dT%H:%M:%S")

    start, table = frame["submitted"] + frame["waited"], frame.filter(regex="^[A-Z]")
    table = table.assign(
        Submit=stamps(frame["submitted"]), Start=stamps(start), End=stamps(start + frame["ElapsedRaw"])
    )
    if "efficiency" in frame:
        used = (frame["efficiency"] * frame["ElapsedRaw"] * frame["NCPUS"]).astype(int)
        table["TotalCPU"] = [f"{s // 86_400}-{s // 3600 % 24:02}:{s // 60 % 60:02}:{s % 60:02}" for s in used]
    return table.to_csv(sep="|", index=False)


def machine(seed, slow_node=None, count=12, nodes=8):
    """Hourly jobs on all nodes, as sacct's text, and the sensors. Nodes differ by 2 %, and a slow one by 25 %."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"JobID": np.arange(1, count + 1), "User": "alice", "State": "COMPLETED", "NNodes": nodes})
    frame = frame.assign(NodeList=f"cn[0-{nodes - 1}]", ElapsedRaw=3000, submitted=np.arange(count) * 3600, waited=60)
    minutes = np.arange(count * 60)
    levels = np.where(minutes % 60 <= 51, rng.uniform(0.5, 1, count)[minutes // 60], 0.2)
    readings = []
    for node in (f"cn{number}" for number in range(nodes)):
        own = levels * (0.75 if node == slow_node else 1)
        columns = {
            "power [W]": 500 * own * rng.normal(1, 0.02) * rng.normal(1, 0.03, len(own)),
            "flops": 1e12 * own * rng.normal(1, 0.02) * rng.normal(1, 0.05, len(own)),
            "cpu_temp [degC]": 40 + 20 * levels + rng.normal(0, 1.5) + rng.normal(0, 0.5, len(own)),
        }
        readings.append(pd.DataFrame({"time": START + pd.to_timedelta(minutes, "min"), "node": node} | columns))
    return sacct(frame), pd.concat(readings)
