"""k-median, facility location and k-center on public instances, checked against their published optima."""

import statistics

import numpy as np
from common import compare, grouped, in_fresh_process, problem_of, published, report, run_sections, timed

import polyopt


def solve_row(row, instance, time_limit):
    return polyopt.solve(problem_of(row, instance), time_limit)


def family(objective, pattern, time_limit=60):
    def run(data):
        total = 0.0
        for position, (row, instance) in enumerate(published(data, objective, pattern)):
            if position == 0:
                solve_row(row, instance, 2)  # loads the compiled kernels
            result, seconds = timed(solve_row, row, instance, time_limit)
            report(f"{row['file']} {row['k']}", result, seconds, compare(row, result))
            total += seconds
        print(f"total {total:.2f} s")

    return run


def textbook(data):
    """The textbook MIP through Pyomo on HiGHS. Building the model is not counted."""
    import pyomo.environ as pyo

    ratios = []
    for row, instance in published(data, "p-median", "pmed.*"):
        result, seconds = timed(solve_row, row, instance, 60)
        if len(instance.X) >= 200:
            model = polyopt.to_pyomo(polyopt.Problem(instance.X, **instance.defaults))
            model.serves_itself.deactivate()  # not in the textbook
            outcome, theirs = timed(pyo.SolverFactory("highs").solve, model, timelimit=120, load_solutions=False)
            finished = pyo.check_optimal_termination(outcome) and theirs <= 120
            ratios += [theirs / seconds] * finished
            report(row["file"], result, seconds, f"textbook {theirs:.1f} s{'' if finished else ', unfinished'}")
    print(f"{statistics.geometric_mean(ratios):.0f}x, the geometric mean over {len(ratios)} graphs")


def pbp(data):
    """pbp-pmedian, which gets the matrix for nothing, on the OR-Library graphs."""
    import pbp_pmedian

    ratios = []
    for row, instance in published(data, "p-median", "pmed([1-9]|1[0-5])\\..*"):
        solve_row(row, instance, 60)
        result, seconds = timed(solve_row, row, instance, 60)
        (value, *_), theirs = timed(pbp_pmedian.solve, np.array(instance.X), p=instance.defaults["k"])
        ratios.append(theirs / seconds)
        report(row["file"], result, seconds, f"pbp-pmedian {value:g} in {theirs:.2f} s")
    print(f"{statistics.geometric_mean(ratios):.0f}x, the geometric mean over {len(ratios)} graphs")


def solve_large(objective, shape):
    rng = np.random.default_rng(7)
    X = rng.random((100_000, 2)) if shape == "uniform" else grouped(rng, 100_000, 2, 10)
    return timed(polyopt.solve, polyopt.Problem(X, 10, objective), time_limit=59)


def large(_):
    for objective in ("kmedian", "kcenter"):
        for shape in ("uniform", "grouped"):
            (result, seconds), peak = in_fresh_process(solve_large, objective, shape)
            report(f"100,000 {shape}, {objective}", result, seconds, f"{peak:.2f} GB")


SECTIONS = {
    "pmed": family("p-median", "pmed.*"),
    "rl1304": family("p-median", "rl1304.*"),
    "orlib": family("ufl", "cap.*"),
    "kcapm": family("ufl", "Kcapm[opq].*"),
    "center-pmed": family("p-center", "pmed.*"),
    "center-pcb3038": family("p-center", "pcb3038.tsp:10"),
    "pcb3038": family("p-median", "pcb3038.tsp:(5|10|20|50|100)"),
    "large": large,
    "textbook": textbook,
    "pbp": pbp,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
