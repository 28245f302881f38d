"""The solver's knapsack and the checker's, against all subsets."""

import numpy as np
import pytest

from polyopt.assignment import knapsack
from polyopt.certificates.knapsack import least_packing


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e12])
def test_both_knapsacks_match_enumeration(unit):
    outcomes = []
    for seed in range(600):
        rng = np.random.default_rng(seed)
        n = int(rng.integers(0, 11))
        weights = [rng.random(n), rng.integers(0, 4, n), np.ones(n), 10 ** rng.uniform(-4, 4, n)][seed % 4] * unit
        values = [rng.normal(size=n), rng.integers(-3, 3, n) * 1.0, -weights / unit][seed % 3]
        least, most = np.sort(rng.random(2)) * 1.2 * weights.sum()
        least, most = [(least, most), (0.0, most), (least, np.inf), (0.97 * most, most), (-unit, most)][seed % 5]
        subsets = (np.arange(2**n)[:, None] >> np.arange(n)) & 1
        best = (subsets @ values)[(least <= subsets @ weights) & (subsets @ weights <= most)].min(initial=np.inf)
        taken, work = np.empty(n, bool), knapsack.workspace(n)
        assert knapsack.pack(values, weights, (least, most), (2, 0.1), taken, work).bound <= best, seed
        packing, checked = (
            knapsack.pack(values, weights, (least, most), (10**6, 0.0), taken, work),
            least_packing(values, weights, least, most),
        )
        assert packing.priced <= packing.bound <= best and checked <= best, seed
        assert [packing.bound, packing.value, checked] == pytest.approx(
            [best] * 3, abs=1e-9 * np.abs(values).sum() * (1e6 if seed % 4 == 3 else 1)
        ), seed
        if best < np.inf:
            assert least <= taken @ weights <= most and taken @ values == pytest.approx(best, abs=1e-6), seed
        outcomes.append(best < np.inf)
    assert 300 < sum(outcomes) < 590
