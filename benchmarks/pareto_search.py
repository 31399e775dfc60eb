"""The memetic search against pymoo's plain NSGA-II at equal evaluations: hypervolume, time and memory.

python benchmarks/pareto_search.py [--evaluations 10000] [--seeds 10]

Both are scored on everything that they evaluated. The reference point is the worst corner of the true front, which is
the strictest choice. ZDT1's optimum lies on its bounds, which favours a search that clips its steps, so it is also run
with the optimum moved inside.
"""

import argparse
import sys

import numpy as np
from harness import print_table, report, run_child


def schaffer(rows):
    return np.column_stack([rows[:, 0] ** 2, (rows[:, 0] - 2) ** 2])


def zdt1(rows):
    g = 1 + 9 * rows[:, 1:].mean(axis=1)
    return np.column_stack([rows[:, 0], g * (1 - np.sqrt(rows[:, 0] / g))])


def zdt1_inside(rows):
    return zdt1(np.column_stack([rows[:, 0], np.abs(rows[:, 1:] - np.linspace(0.2, 0.8, rows.shape[1] - 1))]))


#: The function, its variables' bounds and number, the reference point, and the true front's hypervolume.
PROBLEMS = {
    "Schaffer": (schaffer, (-1000, 1000), 1, (4, 4), 40 / 3),
    "ZDT1": (zdt1, (0, 1), 30, (1, 1), 2 / 3),
    "ZDT1, optimum inside": (zdt1_inside, (0, 1), 30, (1, 1), 2 / 3),
}


def memetic(function, bounds, size, evaluations, seed):
    from hpcperf.tuning.search.memetic import search
    from hpcperf.tuning.search.variables import Real

    found = search(lambda x: np.c_[function(x), np.zeros(len(x))], [Real(*bounds)] * size, evaluations, seed)
    return found.scores[:, :2]


def plain(function, bounds, size, evaluations, seed):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import Problem
    from pymoo.optimize import minimize

    seen = []

    class Recorded(Problem):
        def _evaluate(self, rows, out):
            out["F"] = function(rows)
            seen.append(out["F"])

    minimize(Recorded(size, 2, xl=bounds[0], xu=bounds[1]), NSGA2(), ("n_eval", evaluations), seed=seed)
    return np.vstack(seen)[:evaluations]


CONTENDERS = {"hpcperf": memetic, "pymoo's NSGA-II": plain}


def share_of_hypervolume(contender, problem, evaluations, seed):
    from pymoo.indicators.hv import HV

    function, bounds, size, reference, whole = PROBLEMS[problem]
    scores = CONTENDERS[contender](function, bounds, size, evaluations, seed)
    assert len(scores) == evaluations
    return 100 * HV(ref_point=np.array(reference))(scores) / whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--child", choices=CONTENDERS)
    given = parser.parse_args()
    if given.child:
        function, bounds, size, *_ = PROBLEMS["ZDT1"]
        report(lambda: {"evaluations": len(CONTENDERS[given.child](function, bounds, size, given.evaluations, 0))}, 3)
        return
    print(f"Per cent of the known hypervolume after {given.evaluations:,} evaluations, over {given.seeds} seeds\n")
    print("| Problem | Search | Median | Worst | Best |\n|---|---|--:|--:|--:|")
    for problem in PROBLEMS:
        for name in CONTENDERS:
            shares = [share_of_hypervolume(name, problem, given.evaluations, seed) for seed in range(given.seeds)]
            print(f"| {problem} | {name} | {np.median(shares):.2f} | {min(shares):.2f} | {max(shares):.2f} |")
    results = {name: run_child(sys.argv[0], "--child", name, "--evaluations", given.evaluations) for name in CONTENDERS}
    print_table(f"A search of {given.evaluations:,} evaluations of ZDT1", results)


if __name__ == "__main__":
    main()
