"""Assigning points to given centres: exactly under sizes, and by local search under all other rules."""
