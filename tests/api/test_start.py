"""`solve(start=)` keeps a start that follows the rules, and repairs one that does not."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import polyopt
from polyopt import InputError, Problem
from tests import oracles
from tests.instances import SITE_OBJECTIVES, ruled_problem

X = np.random.default_rng(0).random((120, 2))
LOADS = {"demand": 1 + np.arange(120) % 7, "load_max": 63}


@pytest.mark.parametrize(
    ("objective", "rules"),
    [
        *product(["kmeans", "kmedian", "kcenter"], [{}, {"size_max": 16}, LOADS]),
        ("fuzzy-kmeans", {}),
        ("single-linkage", {}),
    ],
)
def test_without_time_the_answer_is_no_worse_than_the_start(objective, rules):
    earlier = polyopt.solve(problem := Problem(X, 8, objective, **rules), 0.5, gap=0.05)
    assert polyopt.solve(problem, 0, start=earlier, random_state=1).cost <= earlier.cost * (1 + 1e-9)
    if objective != "fuzzy-kmeans":
        names = [f"group {label}" for label in earlier.labels]
        assert polyopt.solve(problem, 0, start=names, random_state=1).cost <= earlier.cost * (1 + 1e-9)


@pytest.mark.parametrize("objective", ["kmeans", *SITE_OBJECTIVES])
def test_any_start_leads_to_the_enumerated_optimum(objective):
    for seed in range(25):
        if (best := oracles.best_ruled_cost(spec := ruled_problem(seed, objective))) < np.inf:
            rng, problem = np.random.default_rng(seed), Problem(**spec)
            start = np.append(0, rng.integers(-1, rng.integers(1, 7), problem.n_points - 1))
            result = polyopt.solve(problem, start=start)
            assert result.cost == pytest.approx(best, rel=2e-6) and polyopt.verify(problem, result).optimal, seed


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "kcenter", "fuzzy-kmeans"])
@pytest.mark.parametrize("k", [3, 8, 11])
def test_a_start_is_repaired_for_another_k_and_new_rules(objective, k):
    earlier = polyopt.local_search(Problem(X, 8, objective))
    for rules in ({}, {"size_max": 41}, LOADS | {"load_max": 500 / k})[: 1 if objective == "fuzzy-kmeans" else 3]:
        result = polyopt.solve(Problem(X, k, objective, **rules), 0.1, start=earlier)
        assert len(result.sizes) == k and result.sizes.max() <= rules.get("size_max", 120)
        assert np.bincount(result.labels, LOADS["demand"]).max() <= rules.get("load_max", np.inf)


def test_a_result_follows_its_rows_when_the_frame_is_reordered():
    frame = pd.DataFrame(X, index=[f"shop {row}" for row in range(120)])
    earlier = polyopt.solve(Problem(frame, 8, "kmedian", **LOADS), gap=0.02)
    problem = Problem(frame[::-1], 8, "kmedian", demand=LOADS["demand"][::-1], load_max=63)
    assert polyopt.solve(problem, 0, start=earlier).cost <= earlier.cost * (1 + 1e-9)


def test_bad_starts_are_refused():
    with pytest.raises(InputError, match="3 labels for 120 points"):
        polyopt.solve(Problem(X, 3), start=[0, 1, 2])


def test_the_command_starts_from_a_saved_result(cli):
    table = "x,y\n" + "\n".join(f"{x},{y}" for x, y in X)
    first = cli("solve a.csv -k 8 --objective kmedian --json --save r.json", a_csv=table).json
    again = cli("solve a.csv -k 8 --objective kmedian --json --start r.json --time-limit 0").json
    assert again["cost"] == pytest.approx(first["cost"])
    assert cli("choose-k a.csv --k-max 3 --time-limit 0.2 --save k.json").code == 0
    assert cli("solve a.csv -k 8 --start k.json").code == 2
