"""Exact methods: each raises a bound and leaves a record of it."""
