"""Runs the benchmarks that docs/performance.md has a place for, and puts their tables there and in results.json.

A place is the text between `<!-- NAME -->` and `<!-- end -->`, for benchmarks/NAME.py. Each script fails if its
contenders' answers differ, and then nothing of it is kept.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
PAGE, RESULTS = FOLDER.parent / "docs" / "performance.md", FOLDER / "results.json"
PLACE = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def tables_in(printed):
    runs = groupby(printed.splitlines(), lambda line: line.startswith("|"))
    return [list(lines) for is_table, lines in runs if is_table]


def as_data(table):
    def cells(line):
        return [cell.strip().replace("**", "") for cell in line.strip("|").split("|")]

    def value(cell):
        return json.loads(cell.replace(",", "")) if re.fullmatch(r"(0|[1-9][\d,]*)(\.\d+)?", cell) else cell

    return {"columns": cells(table[0]), "rows": [[value(cell) for cell in cells(line)] for line in table[2:]]}


def keep(name, tables):
    text = "\n\n".join("\n".join(table) for table in tables)
    filled = f"<!-- {name} -->\n\n{text}\n\n<!-- end -->"
    PAGE.write_text(PLACE.sub(lambda place: filled if place[1] == name else place[0], PAGE.read_text()))
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    machine = {"processor": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
    results[name] = machine | {"tables": [as_data(table) for table in tables]}
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def main():
    names = PLACE.findall(PAGE.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)}; by default all")
    chosen = parser.parse_args().names or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no benchmark {unknown.pop()}")
    failed = []
    for name in chosen:
        print(f"Running {name}", flush=True)
        done = subprocess.run([sys.executable, FOLDER / f"{name}.py"], stdout=subprocess.PIPE, text=True)
        print(done.stdout, flush=True)
        if done.returncode:
            failed.append(name)
        else:
            keep(name, tables_in(done.stdout))
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
