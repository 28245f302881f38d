"""The choice of sites under nested region bounds, and the fixing rule built on it."""

import itertools

import numpy as np

from polyopt.engine.choice import CLOSED, FREE, OPEN, choose, flip_costs, restrictions
from polyopt.proofs import RegionDecision


def test_choice_and_flips_match_enumeration():
    subsets, feasible = np.array(list(itertools.product([0, 1], repeat=8))), 0
    for seed in range(1500):
        rng = np.random.default_rng(seed)
        values = rng.integers(-3, 4, 8) * 1.0 if seed % 2 else rng.normal(size=8)
        status = rng.choice([CLOSED, FREE, OPEN], 8, p=[0.1, 0.8, 0.1]).astype(np.int8)
        order = rng.permutation(8)
        spans = [(0, 2), (0, 4), (2, 4), (0, 4), (0, 6), (6, 8)]
        regions = [
            RegionDecision(np.sort(order[a:b]), *sorted(rng.integers(0, 4, 2))) for a, b in spans if rng.random() < 0.4
        ]
        fewest, most = sorted(rng.integers(1, 6, 2))
        allowed = subsets[(subsets[:, status == OPEN] == 1).all(1) & (subsets[:, status == CLOSED] == 0).all(1)]
        for region in [*regions, RegionDecision(np.arange(8), fewest, most)]:
            count = allowed[:, region.sites].sum(axis=1)
            allowed = allowed[(region.fewest <= count) & (count <= region.most)]

        choice = restrictions(status, regions, fewest, most)
        decided, limits, alive = choice.status.copy(), np.empty((len(regions) + 1, 2)), values[choice.sites]
        assert choose(choice, alive, decided, limits, np.empty(9)) == bool(len(allowed))
        if len(allowed):
            feasible += 1
            best = (allowed @ values).min()
            assert abs(alive[decided == OPEN].sum() - best) < 1e-12
            for position, rise in enumerate(flip_costs(choice, alive, decided, limits)):
                if choice.status[position] == FREE:
                    others = allowed[allowed[:, choice.sites[position]] != (decided[position] == OPEN)]
                    assert 0 <= rise <= (others @ values).min(initial=np.inf) - best + 1e-12
    assert feasible > 500
