"""Each formulation once, as named sparse blocks, and their Pyomo view."""
