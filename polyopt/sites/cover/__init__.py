"""Covering: the fewest sites that reach all points, and the most weight that k sites reach. k-center shares it."""
