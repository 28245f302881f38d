"""What every family's search is made of: its state, its plan, the branching tree, ascents and relaxations."""
