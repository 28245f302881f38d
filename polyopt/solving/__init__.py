"""The choice of method, and the way from a search's standing to a checked `Result`."""
