"""How far someone else's clustering is from the best one."""
