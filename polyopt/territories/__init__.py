"""Plans for the rules that no engine reads: connected clusters, and names for clusters over candidates."""
