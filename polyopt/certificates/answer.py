"""What a `Result` states, derived again: its clustering, centres, cost, bound and status."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt import proofs
from polyopt._runtime.kernels import Array
from polyopt.certificates.covering import covering_bound
from polyopt.certificates.infeasibility import has_no_placement
from polyopt.certificates.listing import lightest_forest
from polyopt.certificates.means import means_bound, ruled_means_bound
from polyopt.certificates.replay import Rejected, indices, numbers, require, unknown
from polyopt.certificates.sites import candidates_bound
from polyopt.certificates.territories import names_bound, shared_bound, unwrapped
from polyopt.certificates.version_one import why_other_problem
from polyopt.core import evaluation, shares
from polyopt.core.location import ceiling_of
from polyopt.core.objectives import DiscreteKMeans, FuzzyKMeans, SingleLinkage
from polyopt.core.points import Points
from polyopt.core.siting import Siting, has_whole_costs
from polyopt.problem import Problem
from polyopt.result import Result

# The solver and the checker round differently, so a claim may be this share above what is derived again.
ALLOWANCE = 1e-9


def derived_interval(problem: Problem, result: Result, edited: Problem | None = None) -> tuple[float, float]:
    """The bound and the cost of a result whose statements all hold, for the problem or as a model has `edited` it."""
    if result.data_hash and result.data_hash != problem.fingerprint:
        raise Rejected(why_other_problem(problem, result.data_hash))
    if edited is None:
        require(not result.model_hash, "The result is that of an edited Pyomo model. Pass that as `model`.")
    elif result.model_hash:
        require(result.model_hash == edited.fingerprint, "The result is that of a model with other edits.")
    problem, lift = edited or problem, (edited or problem).lift
    require(problem.k is not None or problem.criterion.pays_to_open, "The problem has no k.")
    if isinstance(result.certificate, proofs.Unrecorded):
        raise unknown(result.certificate)
    cost, claim = _cost(problem, result), float(result.lower_bound)
    for stated in (result.cost, result.cost if result.exact_cost is None else result.exact_cost):
        is_right = cost < math.inf and abs(stated - cost) <= ALLOWANCE * abs(cost)
        require(is_right, f"The clustering costs {cost:.12g}, not {stated}.")
    require(-lift <= claim <= result.cost, "The lower bound is not between 0 and the cost.")
    bound = min(_bound(problem, result.certificate, claim + lift) - lift, cost) if claim + lift else claim
    require(bound >= claim - ALLOWANCE * (claim + lift), f"The record does not show the bound of {claim:.12g}.")
    is_consistent = result.status != "optimal" or result.gap <= result.tolerance
    require(is_consistent, "The gap is too wide for the status 'optimal'.")
    return bound, cost


def is_ruled_out(problem: Problem, proof: Any) -> bool:
    """Whether no clustering follows the rules: `proof` bounds the cost above that of any, or no placement fits."""
    if isinstance(problem.criterion, SingleLinkage):
        return lightest_forest(problem, np.arange(problem.n_points), problem.k or 1) == math.inf
    if (inner := unwrapped(problem, proof)) is not None:
        return is_ruled_out(*inner)
    if problem.criterion.has_sites and proof is not None and not proofs.why_unrecorded(proof):
        if isinstance(proof, proofs.ShareOfHard):  # the hard problem allows the same pairs
            problem, proof = replace(problem, objective=DiscreteKMeans.name), proof.proof
        siting = Siting.from_problem(problem)
        dearest = 0.75 * ceiling_of(siting, problem.shapes)  # the ceiling is twice the cost of any solution
        if _bound(problem, proof, dearest) >= dearest * (1 - ALLOWANCE):
            return True
    return not problem.split and has_no_placement(problem)


def _cost(problem: Problem, result: Result) -> float:
    """The cost of a clustering that follows the rules."""
    has_sites, n = problem.criterion.has_sites, problem.n_points
    require(has_sites == (result.center_indices is not None), "The centres are not those of the clustering.")
    sites = indices(result.center_indices, problem.n_sites) if has_sites else None
    require(sites is None or len(sites), "The clustering has no centre.")
    labels = indices(result.labels, n if sites is None else len(sites), -1, length=n)
    values = numbers(() if result.values is None else result.values, len(problem.shapes.variables))
    if problem.split and sites is not None:
        parts = numbers(() if result.memberships is None else result.memberships, n, len(sites))
        require(
            not (broken := shares.shared_violations(problem, parts, sites)), f"The shares break a rule: {broken[:1]}."
        )
        require((labels == shares.labels_of(parts)).all(), "A label is not the cluster with its point's largest share.")
        _require_centres(problem, result, problem.coordinates_of(sites))
        require(result.total_weight is None, "The total weight is not the problem's.")
        return shares.shared_cost(problem, parts, sites)
    broken = evaluation.violations(problem, labels, sites, values=values)
    require(not broken, f"The clustering breaks a rule: {'; '.join(broken[:1])}.")
    require(result.total_weight == problem.criterion.total_weight(problem), "The total weight is not the problem's.")
    _require_centres(problem, result, problem.criterion.centres(problem, labels, sites))
    if (best := problem.criterion.memberships(problem, sites)) is None:
        require(result.memberships is None, "Only fuzzy k-means and split have memberships.")
    else:
        require(_are_close(result.memberships, best, 1e-9), "The memberships are not the best.")
        require(
            (best[np.arange(n), labels] >= best.max(axis=1) * (1 - 1e-9)).all(),
            "A label is not the cluster in which its point has the largest share.",
        )
    if isinstance(problem.criterion, SingleLinkage):  # the checker's own forest
        return sum(lightest_forest(problem, rows, 1) for rows in evaluation.groups_of(labels, labels.max() + 1))
    return problem.total_cost(labels, sites, values)


def _require_centres(problem: Problem, result: Result, centres: Array | None) -> None:
    if centres is None:
        fits = result.centers is None
    else:
        fits = _are_close(result.centers, centres, 1e-9 * np.ptp(problem.X, axis=0) + 1e-13 * np.abs(centres).max())
    require(fits, "The centres are not those of the clustering.")


def _are_close(stated: Array | None, derived: Array, tolerance: Any) -> bool:
    return stated is not None and stated.shape == derived.shape and bool((np.abs(stated - derived) <= tolerance).all())


def _bound(problem: Problem, proof: Any, claim: float) -> float:
    goal = claim * (1 - ALLOWANCE / 2)
    if isinstance(problem.criterion, SingleLinkage):
        if not isinstance(proof, proofs.SpanningTree):
            raise unknown(proof)
        return lightest_forest(problem, np.arange(problem.n_points), problem.k or 1)
    if proof is None and problem.shapes.beyond_sizes and problem.plan != problem.criterion.plan:
        return 0.0
    if (inner := unwrapped(problem, proof)) is not None:
        lift = inner[0].lift - problem.lift
        return _bound(*inner, claim + lift) - lift
    if problem.shapes.graph is not None:
        raise unknown(proof)
    if problem.shapes.named is not None:
        return names_bound(problem, proof)
    if problem.split:
        return shared_bound(problem, proof, goal)
    if isinstance(proof, proofs.Covering):
        bound = covering_bound(problem, proof)
        return math.ceil(bound) if problem.criterion.has_whole_costs(problem) and math.isfinite(bound) else bound
    if not problem.criterion.has_sites:
        points, X = Points.from_problem(problem), problem.coordinates
        if problem.shapes.beyond_sizes:
            return ruled_means_bound(problem, points, proof, goal)
        return means_bound(points, X, proof, goal)
    siting, is_fuzzy = Siting.from_problem(problem).tabulated(), isinstance(problem.criterion, FuzzyKMeans)
    whole = has_whole_costs(problem, siting) and claim < 2**52 and not is_fuzzy
    goal = math.nextafter(math.ceil(claim) - 1, math.inf) if whole else goal
    bound = candidates_bound(problem, siting, proof, goal)
    return math.ceil(bound) if whole and math.isfinite(bound) else bound
