"""Solving users' Pyomo models: by polyopt's own methods where the edits allow it, and otherwise by HiGHS."""
