"""The public calls: `solve`, `local_search`, `audit` and `choose_k`."""
