"""The bound, the tree and the search for candidates under any rules. `sites.priced.plan` runs them.

With a multiplier λ_i on "client i is served once" and a price μ_r ≥ 0 on each row, the problem falls apart by site:

    bound = Σ λ_i − Σ μ_r limit_r + the variables' least priced cost + min Σ_{j open} ρ_j
    ρ_j   = f_j + μ·(its terms) + min Σ_{i in S} (c_ij + μ·(its terms) − λ_i)  over the sets S that site j may serve

The first resource makes ρ_j a knapsack, which is solved exactly. The other resources and the pairs of rivals are priced
within each site.
"""
