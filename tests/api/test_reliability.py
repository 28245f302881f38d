"""Invariances, awkward input, damaged files, threads, and places without a cache."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas
import polars
import pytest

import polyopt
from polyopt import Problem
from polyopt.core.objectives import OBJECTIVES
from polyopt.formulations import highs
from polyopt.io.source import Reading, read_source
from polyopt.reductions import Max2Sat
from tests.cli.test_cli import CLEAN, TSPLIB
from tests.instances import SITE_OBJECTIVES, ruled_problem
from tests.scripting.edits import for_the_mip_solver

X = np.random.default_rng(0).integers(0, 9, (16, 3)) * 1.0


def cost(spec):
    try:
        return polyopt.solve(Problem(**spec)).cost
    except polyopt.InfeasibleError:
        return np.inf


@pytest.mark.parametrize("objective", ["kmeans", *SITE_OBJECTIVES])
def test_row_order_scale_and_offset_do_not_matter(objective):
    for seed in range(300, 312):
        spec = ruled_problem(seed, objective)
        order = np.random.default_rng(seed).permutation(len(spec["X"]))
        own, other = objective != "kmeans" and "candidates" not in spec, dict(spec)
        for name, value in spec.items():
            if name in ("X", "weights", "demand") or (
                own and name in ("opening_cost", "load_min", "load_max") and np.ndim(value)
            ):
                other[name] = value[order]
            if name in ("together", "apart") or (own and name == "fixed"):
                other[name] = np.argsort(order)[value]
        offset = np.abs(spec["X"]).max() * 64
        other |= {name: 1024 * (other[name] + offset) for name in ("X", "candidates") if name in spec}
        other |= {name: 1024 * other[name] for name in ("opening_cost", "max_distance") if name in spec}
        assert cost(other) == pytest.approx(cost(spec) * 1024 ** (1 + objective.endswith("kmeans")), rel=1e-5, abs=0), (
            seed
        )


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "discrete-kmeans", "facility-location"])
def test_integer_weights_equal_repeated_rows(objective):
    weights, spec = 1 + np.arange(16) % 3, {"k": 3, "objective": objective}
    assert cost(spec | {"X": X, "weights": weights}) == pytest.approx(
        cost(spec | {"X": np.repeat(X, weights, axis=0)}), rel=2e-6
    )


@pytest.mark.parametrize("objective", [name for name in OBJECTIVES if "cover" not in name])
def test_awkward_input(objective):
    spec, frozen = {"k": 3, "objective": objective}, X.copy()
    frozen.flags.writeable = False
    padded = np.column_stack([X, np.full((16, 20), 7.0)])
    strided = np.repeat(np.repeat(X, 2, axis=0), 2, axis=1)[::2, ::2]
    forms = (
        X.astype(np.float32),
        X.astype(int),
        X.tolist(),
        pandas.DataFrame(X),
        polars.DataFrame(X),
        frozen,
        strided,
        padded,
    )
    for form in forms:
        assert cost(spec | {"X": form}) == pytest.approx(cost(spec | {"X": X}), rel=2e-6)
    assert (frozen == X).all() and (strided == X).all()
    changes = [{"X": np.ones((5, 2))}, {"k": 1}, {"k": 16}]
    if objective != "single-linkage":
        changes += [
            {"weights": np.zeros(16)},
            {"weights": np.arange(16) % 2},
            {"weights": 10.0 ** np.linspace(-8, 8, 16)},
        ]
    if objective not in ("single-linkage", "fuzzy-kmeans"):
        assert cost(spec | {"X": X, "size_min": 0, "size_max": 99}) == pytest.approx(cost(spec | {"X": X}), rel=2e-6)
    for change in changes:
        problem = Problem(**spec | {"X": X} | change)
        result = polyopt.solve(problem)
        assert result.status == "optimal" and polyopt.verify(problem, result), (
            change,
            polyopt.verify(problem, result).reason,
        )
        assert polyopt.local_search(problem).cost >= result.lower_bound


def test_several_threads_at_once():
    specs = [ruled_problem(seed, objective) for seed in range(4) for objective in ("kmeans", "kmedian", "kcenter")]
    specs += [{"X": np.random.default_rng(seed).random((50, 2)), "k": 6, "size_max": 9} for seed in range(2)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cost, specs)) == list(map(cost, specs))


SAMPLES = [
    CLEAN,
    TSPLIB,
    "3 3 1\n1 2 1\n2 3 4\n2 1 9\n",
    "2 2\n9 5\n9 1\n7\n1 4\n7\n1 4\n",
    "FILE: g\n1 2 0\n1 5 1 9\n",
    "1 4\n1 1 5\n1 0 0 3\n",
]


def test_fuzzed_files_raise_only_our_errors(tmp_path):
    rng, pieces = (
        np.random.default_rng(0),
        ["", "\n", " ", ",", ";", '"', "-1", "0", "1e999", "nan", "1000000000", "\0", "é", "#", ".", "²"],
    )
    refused = 0
    for trial in range(2500):
        text = (SAMPLES + ["p wcnf 2 1\n1 1 2 0\n"])[trial % 7]
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(text) + 1)
            text = text[:at] + pieces[rng.integers(len(pieces))] + text[at + rng.integers(4) :]
        (tmp_path / "a.txt").write_text(text, "utf-8")
        try:
            if trial % 7 == 6:
                Max2Sat.from_wcnf(text)
            else:
                source = read_source(tmp_path / "a.txt", Reading())
                Problem(source.X, **{"k": 1} | source.defaults)
        except polyopt.PolyoptError:
            refused += 1
    assert 500 < refused < 2400


def run(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_a_header_that_claims_a_billion_points(tmp_path):
    (tmp_path / "a.txt").write_text("1000000000 1 5\n1 2 3\n")
    limit = "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)); "
    done = run(limit + "sys.argv[1:] = ['solve', 'a.txt']; import polyopt.__main__", cwd=tmp_path)
    assert done.returncode == 2 and "GB; the limit is" in done.stderr and "Traceback" not in done.stderr


def test_without_any_folder_for_the_cache(tmp_path):
    shutil.copytree(Path(polyopt.__file__).parent, tmp_path / "polyopt", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in (tmp_path / "polyopt").glob("**/"):
        (folder / "__pycache__").write_text("")  # a file in its place blocks even root
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    code = "import polyopt as p; print(p.__file__, p.solve(p.Problem([[0], [1], [5]], 2, 'single-linkage')).cost)"
    assert run(code, cwd=tmp_path, env=os.environ | home).stdout == f"{tmp_path / 'polyopt' / '__init__.py'} 1.0\n"


@pytest.mark.parametrize(
    "imports", ["ortools.linear_solver.pywraplp, polyopt", "polyopt, ortools.linear_solver.pywraplp"]
)
def test_beside_ortools(imports):
    done = run(f"import {imports}; print(polyopt.reductions.Max2Sat([(1, 1, 1)]).solve())")
    assert done.stdout == "(True,)\n", done.stderr


def test_ctrl_c_keeps_the_answer_of_a_mip_that_does_not_return(monkeypatch):
    problem = polyopt.Problem(np.random.default_rng(0).random((14, 2)), 3, "kmedian", size_max=5)
    best, released, solve = polyopt.solve(problem), threading.Event(), highs.Solver.solve

    def solve_and_hang(solver, seconds):
        solution = solve(solver, seconds)
        signal.raise_signal(signal.SIGINT)
        released.wait(30)
        return solution

    monkeypatch.setattr(highs.Solver, "solve", solve_and_hang)
    result = polyopt.solve(problem, model=for_the_mip_solver(problem))
    released.set()
    assert result.cost == pytest.approx(best.cost) and result.lower_bound <= best.cost
