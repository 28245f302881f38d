"""The checkers. They derive bounds again from the data and a record, and import no solver and no search.

Arithmetic is floating point, with every result lowered by a bound on its rounding error.
"""
