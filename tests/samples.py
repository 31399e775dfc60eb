"""Small inputs for tests, and short ways to read answers."""

import json

T0 = 1_772_000_000


def series(header, *rows):
    return f"time,{header}\n" + "".join(f"{T0 + row[0]},{','.join(map(str, row[1:]))}\n" for row in rows)


def trace(rank, *spans, host="n1"):
    """Spans are (name, start, length) in seconds, then any further members of the event."""
    events = [
        {
            "ph": "X",
            "name": name,
            "ts": round(start * 1e6),
            "dur": round(length * 1e6),
            "pid": 100,
            "tid": 1,
            **dict(*more),
        }
        for name, start, length, *more in spans
    ]
    header = {"distributedInfo": {"rank": rank}, "host_name": host, "baseTimeNanoseconds": T0 * 10**9}
    return json.dumps(header | {"traceEvents": events})


def answers(store, question, **options):
    return [tuple(row.values()) for row in store.ask(question, **options).rows()]


def notes(store, question):
    return " ".join(store.ask(question).notes)
