"""Every kind of record replays, and no change to one makes a false claim pass."""

import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import polyopt
from polyopt import Problem, proofs
from polyopt.certificates import partition
from polyopt.engine import strategy
from polyopt.estimators import ConstrainedKMeans
from tests import oracles
from tests.forger import Forger, costed
from tests.geometry.test_geometry import Listed
from tests.instances import SITE_OBJECTIVES, means_problem, ruled_problem, site_problem
from tests.saved_samples import SPECS, path_of, spec_of
from tests.scripting.edits import for_the_mip_solver

SAMPLE = Path(__file__).parent.parent / "samples" / "result-v1.json"
SAMPLE_PROBLEM = Problem((np.arange(1, 601) ** 3 % 997).reshape(30, 20), 4, "kmedian", metric="precomputed")


def replays(spec, tmp_path):
    """None for an infeasible problem, and False only where the result says that its bound is HiGHS's word."""
    try:
        result = polyopt.solve(problem := Problem(**spec))
    except polyopt.InfeasibleError:
        return None
    polyopt.save(problem, result, tmp_path / "result.json")
    verdict = polyopt.verify(problem, polyopt.load(tmp_path / "result.json"))
    assert verdict.optimal or "HiGHS" in verdict.reason and "HiGHS" in result.note, verdict.reason
    return verdict.optimal


@pytest.mark.parametrize("objective", [*SITE_OBJECTIVES, "kmeans"])
def test_proofs_of_small_problems_replay_after_saving(objective, tmp_path):
    for seed, sized in itertools.product(range(25), (False, True)):
        spec = means_problem(seed, sized) if objective == "kmeans" else site_problem(seed, objective, sized)
        assert replays(spec, tmp_path) is not False, (seed, sized)
    ruled = [replays(ruled_problem(seed, objective), tmp_path) for seed in range(25)]
    assert ruled.count(True) >= 8 and False not in ruled


def larger_problems():
    rng = np.random.default_rng(0)
    plane, space = rng.random((70, 2)), rng.normal(size=(36, 12))
    return {
        "regions": Problem(plane, 7, "kmedian", size_max=10),
        "sites": Problem(rng.random((50, 40)), 5, "kmedian", metric="precomputed"),
        "cover": Problem(rng.random((200, 2)), 8, "kcenter"),
        "boxes": Problem(plane[:48], 6, size_max=8),
        "kinds": Problem(plane, 3, size_min=[10, 20, 40]),
        "pairs": Problem(space, 4),
        "line": Problem(rng.normal(size=(500, 1)), 5, size_max=120),
        "forest": Problem(plane, 4, "single-linkage"),
        "fuzzy": Problem(plane[:25], 3, "fuzzy-kmeans"),
        "loads": Problem(plane[:40], 4, "kmedian", demand=np.arange(40) % 5, load_max=22),
    }


@pytest.mark.parametrize("name", larger_problems())
def test_no_forgery_of_a_large_tree_proves_a_false_claim(name):
    problem, rng = larger_problems()[name], np.random.default_rng(1)
    best = polyopt.solve(problem)
    assert polyopt.verify(problem, best).optimal, polyopt.verify(problem, best).reason
    # The optimum for jumbled points is a clustering of the real ones too, but a worse one.
    jumbled = polyopt.local_search(dataclasses.replace(problem, X=rng.permutation(problem.X)))
    worse = costed(problem, jumbled.labels, jumbled.center_indices)
    assert worse.cost > 1.01 * best.cost
    assert polyopt.verify(
        problem, dataclasses.replace(worse, lower_bound=best.lower_bound, certificate=best.certificate)
    )
    forger = Forger(problem, [best.certificate], 1)
    for record in [best.certificate, *(forger.forge() for _ in range(20))]:
        claim = dataclasses.replace(worse, lower_bound=1.0001 * best.cost, certificate=record)
        assert not polyopt.verify(problem, claim)
    assert not polyopt.verify(problem, dataclasses.replace(best, labels=worse.labels))
    assert not polyopt.verify(dataclasses.replace(problem, X=problem.X * 0.99), best)


@pytest.mark.parametrize("name", ["sites", "boxes", "pairs"])
def test_a_dropped_leaf_is_noticed(name):
    result = polyopt.solve(problem := larger_problems()[name])
    tree = getattr(result.certificate, "proof", result.certificate)
    cut = proofs.Tree(tree.nodes[:-1])
    record = cut if tree is result.certificate else dataclasses.replace(result.certificate, proof=cut)
    assert len(tree.nodes) > 1 and not polyopt.verify(problem, dataclasses.replace(result, certificate=record))


@pytest.mark.parametrize("d", [2, 12])
@strategy.choosing(partitioned_points=0, semidefinite_points=0)
def test_bounds_for_large_inputs_replay(d):
    rng = np.random.default_rng(0)
    problem = Problem(rng.normal(size=(1300 if d == 2 else 130, d)), 3)
    result = polyopt.solve(problem, gap=0.01)
    assert result.gap < 0.1 and polyopt.verify(problem, result), polyopt.verify(problem, result).reason


def test_the_word_of_the_mip_solver_and_a_bare_heuristic_do_not_pass():
    result = polyopt.solve(SAMPLE_PROBLEM, model=for_the_mip_solver(SAMPLE_PROBLEM))
    assert "HiGHS" in result.note and "HiGHS" in polyopt.verify(SAMPLE_PROBLEM, result).reason
    assert not polyopt.verify(SAMPLE_PROBLEM, result) and not polyopt.verify(
        SAMPLE_PROBLEM, polyopt.local_search(SAMPLE_PROBLEM)
    )


@pytest.mark.parametrize("objective", ["kmeans", "kmedian", "kcenter", "single-linkage"])
def test_the_elbow_replays(objective, tmp_path):
    problem = Problem(np.random.default_rng(2).random((40, 2)), objective=objective)
    polyopt.save(problem, polyopt.choose_k(problem, 6), tmp_path / "k.json")
    choice = polyopt.load(tmp_path / "k.json")
    assert polyopt.verify(problem, choice), polyopt.verify(problem, choice).reason
    assert not polyopt.verify(problem, dataclasses.replace(choice, k=choice.runner_up))


@pytest.mark.parametrize("seed", range(20))
def test_vertex_and_edge_witnesses_replay(seed):
    listed = Listed(seed)
    polytope, labels, first = listed.polytope, listed.labels, listed.vertices(1)[0]
    verdicts = [polytope.is_vertex(labels[index]) for index in [first, *listed.some(4)]]
    for space in ("partition", "assignment"):
        verdicts += [polytope.are_adjacent(labels[first], labels[index], space) for index in listed.vertices(8)]
    for verdict in verdicts:
        assert polyopt.verify(polytope, verdict), polyopt.verify(polytope, verdict).reason
        assert not polyopt.verify(polytope, dataclasses.replace(verdict, holds=not verdict))
    if np.ptp(listed.vectors, axis=0).any():
        assert not polyopt.verify(
            polytope, dataclasses.replace(verdicts[0], sites=0 * verdicts[0].sites, alpha=np.zeros(polytope.k))
        )


def test_assignment_prices_replay():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = ConstrainedKMeans(4, 45, 52).fit(X)
    costs = cdist(X, model.cluster_centers_, "sqeuclidean")
    assert polyopt.verify_assignment(costs, model.labels_, model.prices_, 45, 52)
    assert not polyopt.verify_assignment(costs, model.labels_[::-1], model.prices_, 45, 52)


def test_version_1_still_opens_whole():
    result = polyopt.load(SAMPLE)
    assert polyopt.verify(SAMPLE_PROBLEM, result) and len(result.certificate.nodes) > 1
    assert result.cost == oracles.best_cost_with_sites(
        {"X": SAMPLE_PROBLEM.X, "k": 4, "objective": "kmedian", "metric": "precomputed"}
    )
    assert "other data" in polyopt.verify(dataclasses.replace(SAMPLE_PROBLEM, X=SAMPLE_PROBLEM.X + 1), result).reason


@pytest.mark.parametrize("name", SPECS)
def test_every_saved_sample_opens_whole_and_verifies(name, tmp_path):
    problem, claim = Problem(**spec_of(name)), polyopt.load(path_of(name))
    verdict = polyopt.verify(problem, claim)
    assert bool(verdict) == (name not in ("v1/unrecorded", "v1/trace")), verdict.reason
    polyopt.save(problem, claim, tmp_path / "again.json")
    saved, again = (json.loads(path.read_text())["content"] for path in (path_of(name), tmp_path / "again.json"))
    assert holds_all_of(again, saved)


def holds_all_of(new, old):
    """Later versions may add fields."""
    if isinstance(old, dict):
        return all(holds_all_of(new[key], old[key]) for key in old)
    return len(new) == len(old) and all(map(holds_all_of, new, old)) if isinstance(old, list) else new == old


def test_damaged_files_raise_only_our_errors(tmp_path):
    content, rng, path = SAMPLE.read_bytes(), np.random.default_rng(0), tmp_path / "damaged.json"
    optimum, refused = polyopt.load(SAMPLE).cost, 0
    for trial in range(400):
        at = rng.integers(len(content))
        path.write_bytes(
            content[:at] + (bytes([rng.choice(list(b'0197-."[{A\xff'))]) + content[at + 1 :] if trial % 4 else b"")
        )
        try:
            verdict = polyopt.verify(SAMPLE_PROBLEM, result := polyopt.load(path))
            assert not verdict or result.lower_bound <= optimum <= result.cost
        except polyopt.InputError:
            refused += 1
    assert refused >= 100
    path.write_text(json.dumps(json.loads(content) | {"version": 99}))
    with pytest.raises(polyopt.InputError, match="version 99"):
        polyopt.load(path)


def test_the_command(cli):
    assert cli("solve a.csv -k 2 --size-max 3 --save r.json", a_csv="x\n0\n1\n2\n3\n9\n").code == 0
    assert cli("verify a.csv r.json --json").json["passed"]
    assert cli("verify a.csv r.json", a_csv="x\n0\n1\n2\n3\n8\n").code == 5


def test_unequal_fixed_sizes_in_many_columns_replay(monkeypatch):
    from sklearn.datasets import load_wine

    monkeypatch.setattr(partition, "_BOX_LIMIT", 30_000_000)
    problem = Problem(load_wine().data, 3, size_min=[60, 59, 59], size_max=[60, 59, 59])
    assert polyopt.verify(problem, polyopt.solve(problem))
