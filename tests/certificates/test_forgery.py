"""No verified bound exceeds the enumerated optimum, and nothing that a result states passes unseen."""

import contextlib
import re
from dataclasses import replace

import numpy as np
import pytest

import polyopt
from polyopt import Problem, proofs
from polyopt.certificates import answer
from polyopt.core.shares import shared_cost
from tests import oracles
from tests.forger import Forger, answers
from tests.instances import SITE_OBJECTIVES, ruled_problem
from tests.saved_samples import FOLDER, SPECS, path_of, records_in, spec_of

RULES = [("size_min", "size_max"), ("demand", "load_min", "load_max"), ("together",), ("apart",), ("fixed",)]
RECORDS = {name: getattr(polyopt.load(path_of(name)), "certificate", None) for name in SPECS}
# The others have too many clusterings to list. Their records still serve as grafts.
PLANNED = [
    f"v2/{name}"
    for name in ("most-covered", "set-cover", "share-covered", "connected", "by-name", "name-prices", "shared")
]
LISTED = [
    name
    for name, spec in SPECS.items()
    if name not in PLANNED
    and RECORDS[name]
    and (len(spec["X"]) <= 10 or ("objective" in spec and "size_max" not in spec))
]


def assert_no_forgery_passes(spec, donors, seed, count):
    """Returns whether the problem has a worse answer to forge with."""
    if (found := answers(spec)) is None:
        return False
    (best, worse), problem = found, Problem(**spec)
    assert "no bound to replay" in polyopt.verify(problem, worse).reason  # so only the record can fail it
    forger = Forger(problem, donors, seed)
    for record in [*donors, *(forger.forge() for _ in range(count))]:
        verdict = polyopt.verify(problem, replace(worse, lower_bound=best * (1 + 1e-7), certificate=record))
        assert not verdict, (seed, record)
    return True


def looser(spec):
    """Variants with a lower optimum, for which the honest record already claims too much."""
    yield from ({key: spec[key] for key in spec if key not in rule} for rule in RULES if set(rule) & set(spec))
    if spec["objective"] not in ("fuzzy-kmeans", "single-linkage") and len(spec["X"]) <= 9:
        yield spec | {"outliers": spec.get("outliers", 0) + 1}
    yield spec | {"X": spec["X"] * 0.98}


def test_the_samples_hold_every_type_of_record():
    kinds = {kind.__name__ for kind in proofs.Record.__subclasses__()}
    records = [*RECORDS.values(), *(polyopt.load(path).certificate for path in FOLDER.glob("v*-models/*.json"))]
    assert kinds == {type(part).__name__ for record in records for part in records_in(record)}


@pytest.mark.parametrize("name", LISTED)
def test_forgeries_of_each_type_of_record_fail(name):
    spec, own = spec_of(name), [RECORDS[name]]
    spec |= {"k": 2} if spec.get("k") == 1 else {}  # one cluster has no worse answer
    assert assert_no_forgery_passes(spec, own, 0, 150)
    assert assert_no_forgery_passes(spec, own + [record for record in RECORDS.values() if record], 1, 50)
    for seed, variant in enumerate(looser(spec)):
        assert_no_forgery_passes(variant, own, seed, 40)


@pytest.mark.parametrize("name", PLANNED)
def test_no_forgery_lifts_a_planning_bound_above_a_known_answer(name):
    spec, known, rng = spec_of(name), polyopt.load(path_of(name)).cost, np.random.default_rng(0)
    problem, keyword = Problem(**spec), "opening_cost" if spec["objective"] == "set-cover" else "weights"
    for _ in range(50):  # other costs lead to a worse answer that follows the same rules
        other = polyopt.solve(Problem(**spec | {keyword: rng.random(problem.n_points) ** 6}))
        labels, sites, shares = other.labels, other.center_indices, other.memberships
        cost = problem.total_cost(labels, sites) if shares is None else shared_cost(problem, shares, sites)
        if name == "v2/share-covered":
            other = polyopt.solve(Problem(**spec | {"fixed": np.arange(8)}))
            cost = other.cost
        if cost > 1.01 * known:
            break
    worse = replace(
        other, cost=cost, lower_bound=0.0, status="feasible", total_weight=problem.criterion.total_weight(problem)
    )
    assert cost > 1.01 * known and "no bound to replay" in polyopt.verify(problem, worse).reason
    forger = Forger(problem, donors := [RECORDS[name]] * 7 + [RECORDS[each] for each in PLANNED], 0)
    for record in [*donors, *(forger.forge() for _ in range(250))]:
        assert not polyopt.verify(problem, replace(worse, lower_bound=known * (1 + 1e-7), certificate=record)), record


@pytest.mark.parametrize("objective", ["kmeans", *SITE_OBJECTIVES])
def test_forgeries_under_random_rules_fail(objective):
    forged = 0
    for seed in range(16):
        spec, donors = ruled_problem(seed, objective), []
        stricter = [spec | {"outliers": 0}, spec | {"k": 1 if spec["k"] else 2}, spec | {"apart": [(0, 1), (2, 3)]}]
        for variant in (spec, *stricter):
            with contextlib.suppress(polyopt.InputError):
                donors.append(polyopt.solve(Problem(**variant)).certificate)
        if any(donors) and oracles.best_ruled_cost(spec) < np.inf:
            forged += assert_no_forgery_passes(spec, [donor for donor in donors if donor], seed, 60)
    assert forged >= 6


def test_the_forger_wins_against_a_checker_with_a_flaw(monkeypatch):
    monkeypatch.setattr("polyopt.certificates.partition.taken_back", lambda multipliers, _: multipliers[:0])
    with pytest.raises(AssertionError):
        assert_no_forgery_passes(spec_of("v1/leaving-out"), [RECORDS["v1/leaving-out"]], 0, 150)


def test_shrunken_axes_do_not_shrink_the_refund_of_outliers():
    (best, worse), record = answers(spec := spec_of("v1/leaving-out")), RECORDS["v1/leaving-out"].proof
    tree = proofs.Tree.unbranched(proofs.CentreMultipliers(record.proof.nodes[0].evidence[0].multipliers * 0.51))
    forged = proofs.LeavingOut(proofs.InAxes(record.origin, record.axes * 0.51**0.5, tree))
    assert polyopt.verify(Problem(**spec), replace(worse, lower_bound=0.5 * best, certificate=forged))
    assert not polyopt.verify(Problem(**spec), replace(worse, lower_bound=1.001 * best, certificate=forged))


def test_a_cover_under_sizes_cannot_take_its_radius_from_a_few_clients():
    (best, worse), record = answers(spec := spec_of("v1/sized-cover")), RECORDS["v1/sized-cover"]
    for client in range(8):
        forged = replace(record, clients=np.array([client]))
        assert not polyopt.verify(Problem(**spec), replace(worse, lower_bound=1.0001 * best, certificate=forged))


def test_the_verifier_sets_the_tolerance(cli):
    (best, worse), problem = answers(spec := spec_of("v1/enumerated")), Problem(**spec_of("v1/enumerated"))
    honest = polyopt.solve(problem)
    loose = replace(worse, lower_bound=honest.lower_bound, certificate=honest.certificate, status="optimal")
    assert not polyopt.verify(problem, loose)
    verdict, gap = polyopt.verify(problem, loose := replace(loose, tolerance=0.99)), 1 - best / worse.cost
    assert verdict and not verdict.optimal and verdict.gap == pytest.approx(gap)
    assert f"{100 * gap:.3g}%" in str(verdict) and "optimal" not in str(verdict)
    assert polyopt.verify(problem, loose, gap=gap + 0.001).optimal
    assert polyopt.verify(problem, honest, gap=0).optimal and "proven optimal" in str(polyopt.verify(problem, honest))
    table = "x,y\n" + "\n".join(f"{x},{y}" for x, y in spec["X"])
    assert cli("solve a.csv -k 3 --save r.json", a_csv=table).code == 0
    polyopt.save(problem, loose, "r.json", {"k": 3})
    assert [cli(f"verify a.csv r.json --json {more}").json["optimal"] for more in ("", "--gap 0.999")] == [False, True]


def test_every_statement_of_a_result_is_checked_or_named():
    problem, result = Problem(**spec_of("v1/fuzzy-listed")), polyopt.load(path_of("v1/fuzzy-listed"))
    labels = np.zeros(9, int)
    labels[result.center_indices] = range(3)
    changes = [
        {"labels": labels},
        {"labels": result.labels[:, None]},
        {"centers": result.centers[:1]},
        {"centers": None},
        {"memberships": result.memberships[:, ::-1]},
        {"status": "best"},
        {"exact_cost": polyopt.load(path_of("v1/trace")).exact_cost},
    ]
    assert not any(polyopt.verify(problem, replace(result, **change)) for change in changes)
    verdict = polyopt.verify(problem, replace(result, note="Trust me."))
    assert verdict.unchecked == ("stopped_by", "seconds", "history", "note") and "note" in str(verdict)


def test_every_statement_of_a_choice_is_checked_or_named():
    problem = Problem([[0], [1], [2], [10], [11], [12], [20], [21]])
    choice = polyopt.choose_k(problem, k_max=4)
    verdict = polyopt.verify(problem, choice)
    assert (choice.k, verdict.optimal) == (3, True) and {"structure", "heuristic_k"} < set(verdict.unchecked)
    changes = [
        {"possible": (2, 3, 4)},
        {"possible": ()},
        {"k": 2, "proven": False},
        {"k": 4},
        {"ratios": choice.ratios | {2: (99.0, 99.0)}},
        {"costs": choice.costs | {3: 1e6}},
        {"skipped": {4: "infeasible: no reason"}},
        {"k_max": 3},
        {"results": choice.results | {2: replace(choice.results[2], cost=1.0)}},
    ]
    assert not any(polyopt.verify(problem, replace(choice, **change)) for change in changes)


@pytest.mark.parametrize(
    "rules",
    [
        {"apart": [(0, 7), (0, 3), (3, 7)]},
        {"demand": [3, 3, 3, 0, 0, 0, 0, 0], "load_max": 5},
        {"objective": "kmedian", "max_distance": 5.0},
        {"objective": "kcenter", "max_distance": 5.0},
        {"objective": "fuzzy-kmeans", "max_distance": 5.0},
        {"objective": "kmedian", "apart": [(0, 7), (0, 3), (3, 7)]},
    ],
)
def test_a_choice_with_an_infeasible_k_passes_only_if_it_is(rules, tmp_path):
    problem = Problem([[0], [1], [2], [10], [11], [12], [20], [21]], **rules)
    polyopt.save(problem, polyopt.choose_k(problem, k_max=5), tmp_path / "k.json")
    choice = polyopt.load(tmp_path / "k.json")
    assert choice.lower_bounds[2] == np.inf > choice.costs[3] and polyopt.verify(problem, choice)
    results = {k: result for k, result in choice.results.items() if k != 3}
    changes = {"lower_bounds": choice.lower_bounds | {3: np.inf}, "infeasibility": {3: choice.infeasibility.get(2)}}
    verdict = polyopt.verify(problem, replace(choice, k=5, results=results, **changes))
    assert re.search("said to be infeasible|too few clients", verdict.reason)


def test_a_long_infeasibility_is_replayed_from_its_record():
    problem = Problem(np.random.default_rng(0).random((150, 2)), objective="kmedian", max_distance=0.3)
    choice = polyopt.choose_k(problem, k_max=8)
    assert choice.lower_bounds[4] == np.inf and polyopt.verify(problem, choice)
    assert "infeasible" in polyopt.verify(problem, replace(choice, infeasibility={})).reason


@pytest.mark.parametrize("objective", ["kmedian", "kcenter"])
def test_an_infeasible_solve_replays_for_its_own_problem_only(objective, monkeypatch):
    monkeypatch.setattr(answer, "has_no_placement", lambda _: False)  # so that only the record can pass it
    X, rules = np.random.default_rng(0).random((9, 2)), {"demand": [3] * 7 + [0, 0], "load_max": 8.0}
    with pytest.raises(polyopt.InfeasibleError) as raised:
        polyopt.solve(problem := Problem(X, 3, objective, **rules))
    assert polyopt.verify(problem, raised.value).lower_bound == np.inf
    assert not polyopt.verify(problem, polyopt.InfeasibleError("Trust me."))
    assert not polyopt.verify(Problem(X, 3, objective, **rules | {"load_max": 9.0}), raised.value)


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_the_search_for_a_placement_matches_enumeration(objective):
    outcomes = []
    for seed in range(120):
        with contextlib.suppress(polyopt.InfeasibleError):
            problem = Problem(**(spec := ruled_problem(seed, objective)))
            outcomes.append(answer.has_no_placement(problem))
            assert outcomes[-1] == (oracles.best_ruled_cost(spec) == np.inf), seed
    assert 3 <= sum(outcomes) < len(outcomes)


@pytest.mark.parametrize("apart", [1, 1e3, 1e4, 1e8, 1e12])
@pytest.mark.parametrize("weighted", [False, True])
def test_far_groups_on_a_line_replay(apart, weighted):
    rng = np.random.default_rng(0)
    values = rng.normal(size=900) + apart * rng.integers(4, size=900)
    weights = rng.random(900) + 0.1 if weighted else np.ones(900)
    result = polyopt.solve(problem := Problem(values[:, None], 6, weights=weights))
    verdict, best = polyopt.verify(problem, result), oracles.best_cost_on_line(values, weights, 6)
    assert verdict.optimal and best * (1 - 1e-8) <= verdict.lower_bound <= best * (1 + 1e-11)
    worse = polyopt.local_search(problem, start=values[np.argsort(values)[:6], None], time_limit=0)
    assert not polyopt.verify(problem, replace(worse, lower_bound=best * (1 + 1e-8), certificate=result.certificate))


@pytest.mark.parametrize("size", [1e3, 1e9, 1e13, 1e200, -1e200])
@pytest.mark.parametrize("sizes", [{}, {"size_max": 12}])
def test_huge_multipliers_are_refused(size, sizes):
    problem = Problem(np.random.default_rng(1).random((40, 2)), 4, **sizes)
    worse = polyopt.local_search(problem)
    tree = proofs.Tree.unbranched(proofs.CentreMultipliers(np.full(40, size)))
    assert "does not show" in polyopt.verify(problem, replace(worse, lower_bound=worse.cost, certificate=tree)).reason


def test_a_bug_in_a_checker_is_not_blamed_on_the_record(monkeypatch):
    problem, result = Problem(**spec_of("v1/enumerated")), polyopt.load(path_of("v1/enumerated"))
    assert "malformed" in polyopt.verify(problem, replace(result, certificate=proofs.OnLine("x"))).reason
    monkeypatch.setattr(answer, "means_bound", lambda *_: [][0])
    with pytest.raises(polyopt.SolverError, match="checker failed"):
        polyopt.verify(problem, result)


@pytest.mark.parametrize(
    "keywords",
    [
        {"objective": "set-cover", "max_distance": 1},
        {"objective": "facility-location", "opening_cost": 1, "size_max": 2},
        {"objective": "facility-location", "opening_cost": 1, "fixed": [0, 1]},
    ],
)
def test_a_free_number_of_sites_is_not_taken_for_one(keywords):
    assert not polyopt.verify(polyopt.Problem([[0], [10], [20], [30]], **keywords), polyopt.InfeasibleError("No."))


def test_prices_do_not_set_their_own_tolerance():
    assert polyopt.verify_assignment([[0, 1], [1, 0]], [0, 1], [5, 5], 1, 1)
    assert not polyopt.verify_assignment([[0, 1], [1, 0]], [1, 0], [1e20, 1e20], 1, 1)
    assert not polyopt.verify_assignment([[0, np.inf], [np.inf, 0]], [1, 0], [0, 0])


def test_a_tiny_offset_hides_no_tie():
    polytope = polyopt.PartitionPolytope.single_shape([[0], [1], [2], [3]], [0, 0, 1, 1])
    true = polytope.is_vertex([0, 0, 1, 1])
    forged = replace(true, labels=np.array([0, 1, 1, 0]), sites=0 * true.sites, alpha=np.array([3e-10, 0]))
    assert polyopt.verify(polytope, true) and not polyopt.verify(polytope, forged)
