"""Find the best split of one node."""
