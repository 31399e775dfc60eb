"""Writers of profilers' files, from each format's description. Tests and benchmarks share them."""

import io
import sqlite3
import struct
import tarfile
import zlib
from contextlib import closing

import numpy as np


def perf_sample(time, stack, command="app", pid=None, tid=7, cpu=None, period=1000, event="cycles", address=None):
    """One sample as `perf script` prints it. `stack` starts with the outermost frame, and `time` is in microseconds."""
    task = f"{tid:5d}" if pid is None else f"{pid:5d}/{tid:<5d}"
    line = f"{command} {task} {'' if cpu is None else f'[{cpu:03d}] '}{time // 10**6:5d}.{time % 10**6:06d}: "
    line += ("" if period is None else f"{period:10d} ") + f"{event}: " + ("" if address is None else f"{address:16x}")
    frames = [f"\t{0x401000 + 64 * depth:16x} {name}+0x{depth:x} (/usr/bin/app)\n" for depth, name in enumerate(stack)]
    return line + "\n" + "".join(reversed(frames)) + "\n"


def write_cube(path, names, parents, seconds, visits, threads=1, extra_metrics=""):
    """`parents` is in depth-first order, with -1 for a root. The values are exclusive, by call path and location."""
    children = {parent: [] for parent in range(-1, len(names))}
    for node, parent in enumerate(parents):
        children[parent].append(node)
    inclusive = np.array(seconds, float)
    for node in reversed(range(len(names))):
        if parents[node] >= 0:
            inclusive[parents[node]] += inclusive[node]

    def element(node):
        return f'<cnode id="{node}" calleeId="{node}">{"".join(map(element, children[node]))}</cnode>'

    def below(node):
        """Inclusive metrics list a node's children together, and then what is below each."""
        return children[node] + [deeper for child in children[node] for deeper in below(child)]

    def group(rank):
        ids = range(rank * threads, (rank + 1) * threads)
        places = "".join(
            f'<location Id="{n}"><name>t</name><rank>{n % threads}</rank><type>thread</type></location>' for n in ids
        )
        return f'<locationgroup Id="{rank}"><name>MPI Rank {rank}</name><rank>{rank}</rank>{places}</locationgroup>'

    metric = '<metric id="{}" type="{}"><uniq_name>{}</uniq_name><dtype>{}</dtype><uom>{}</uom></metric>'.format
    anchor = (
        '<?xml version="1.0"?><cube version="4.4"><metrics>'
        + metric(0, "EXCLUSIVE", "visits", "UINT64", "occ")
        + metric(1, "INCLUSIVE", "time", "DOUBLE", "sec")
        + f"{extra_metrics}</metrics><program>"
        + "".join(f'<region id="{n}" begin="-1" end="-1"><name>{name}</name></region>' for n, name in enumerate(names))
        + "".join(map(element, children[-1]))
        + '</program><system><systemtreenode Id="0"><name>node n01</name><class>node</class>'
        + "".join(map(group, range(inclusive.shape[1] // threads)))
        + "</systemtreenode></system></cube>"
    )
    order = [node for root in children[-1] for node in (root, *below(root))]
    index = b"CUBEX.INDEX" + struct.pack(f"<ihbi{len(names)}i", 1, 0, 1, len(names), *range(len(names)))
    files = {"0.data": b"CUBEX.DATA" + np.array(visits, "<u8").tobytes(), "0.index": index}
    files |= {"1.data": b"CUBEX.DATA" + inclusive[order].tobytes(), "1.index": index, "anchor.xml": anchor.encode()}
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_darshan(path, files, segments=(), upper_segments=()):
    """A log of version 3.21. `files` has (name, rank, bytes written, seconds); each of the segments' entries has the
    file's number, the rank, and the (offset, length, start, end) of its writes, in POSIX or above it in MPI-IO.
    """
    job = (
        struct.pack("<5q1024s", 1000, 1_700_000_000, 1_700_000_100, 4, 77, b"lib_ver=3.2.1\n")
        + b"./app --input data.in\next4\t/"
    )
    names = b"".join(struct.pack("<Q", n + 1) + name.encode() + b"\0" for n, (name, *_) in enumerate(files))
    record = np.dtype([("id", "<u8"), ("rank", "<i8"), ("counters", "<i8", 69), ("times", "<f8", 17)])
    posix = np.zeros(len(files), record)
    posix["id"], posix["rank"] = np.arange(len(files)) + 1, [file[1] for file in files]
    posix["counters"][:, 4], posix["counters"][:, 15] = 1, [file[2] for file in files]
    posix["times"][:, 9] = [file[3] for file in files]

    def traced(entries):
        return b"".join(
            struct.pack("<Qqq64sqq", file + 1, rank, 0, b"n01", len(writes), 0)
            + b"".join(struct.pack("<qqdd", *write) for write in writes)
            for file, rank, writes in entries
        )

    body, regions, versions = zlib.compress(job), [0] * 34, [0] * 16
    for slot, version, data in (
        (-1, 0, names),
        (1, 4, posix.tobytes()),
        (9, 1, traced(segments)),
        (10, 2, traced(upper_segments)),
    ):
        if data:
            packed = zlib.compress(data)
            regions[2 * slot + 2 : 2 * slot + 4] = 360 + len(body), len(packed)
            versions[max(slot, 0)] = version
            body += packed
    path.write_bytes(struct.pack("<8sqB3xI34Q16I", b"3.21", 6567223, 0, 0, *regions, *versions) + body)
    return path


def write_nsight(path, **tables):
    """Each table is its columns' names in one text, and then its rows."""
    with closing(sqlite3.connect(path)) as database:
        for name, (columns, *rows) in tables.items():
            database.execute(f"CREATE TABLE {name} ({', '.join(columns.split())})")
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns.split()))})", rows)
        database.commit()
    return path


def tau_profile(rows, metric="TIME"):
    """`rows` are (name or call path, calls, exclusive, inclusive)."""
    lines = [f'"{name}" {calls} 0 {own} {whole} 0 GROUP="TAU_DEFAULT" \n' for name, calls, own, whole in rows]
    heading = f"{len(rows)} templated_functions_MULTI_{metric}\n# Name Calls Subrs Excl Incl ProfileCalls #\n"
    return heading + "".join(lines) + "0 aggregates\n"
