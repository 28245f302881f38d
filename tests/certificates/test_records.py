"""The tree that `solve` keeps is enough to derive its bound again, here by enumeration of open sets."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt.proofs import SiteDecision
from tests import oracles


@pytest.mark.parametrize("k", [3, None])
def test_every_open_set_is_bounded_by_some_recorded_multipliers(k):
    branched = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        table = rng.random((14, 14)) + 1 - np.eye(14) * 9 if k else rng.random((40, 10))
        spec = {"X": np.maximum(table, 0), "k": k, "metric": "precomputed", "objective": "facility-location"}
        result = polyopt.solve(polyopt.Problem(**spec, opening_cost=1.5))
        costs, nodes = oracles.service_costs(spec)[0], result.certificate.nodes
        sets = np.array(
            [s for s in itertools.product([0, 1], repeat=costs.shape[1]) if sum(s) == (k or max(sum(s), 1))]
        )
        reaching, bounded = {-1: np.ones(len(sets), bool)}, np.zeros(len(sets), bool)
        for index, node in enumerate(nodes):
            inside = reaching[node.parent].copy()
            if isinstance(node.decision, SiteDecision):
                inside &= sets[:, node.decision.site] == node.decision.is_open
            elif node.decision is not None:
                count = sets[:, node.decision.sites].sum(axis=1)
                inside &= (node.decision.fewest <= count) & (count <= node.decision.most)
            for evidence in node.evidence:
                values = 1.5 + np.minimum(costs - evidence.multipliers[:, None], 0).sum(axis=0)
                bounded |= inside & (evidence.multipliers.sum() + sets @ values >= result.lower_bound)
            reaching[index] = inside
        assert bounded.all()
        branched += len(nodes) > 1
    assert branched
