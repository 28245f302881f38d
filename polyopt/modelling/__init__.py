"""Users' Pyomo models: the compact one, and reading what was added to any. `solve` and `verify` share the reading."""
