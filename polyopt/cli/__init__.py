"""The `polyopt` command."""
