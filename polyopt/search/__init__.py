"""Heuristics, and the exact assignment step that they share."""
