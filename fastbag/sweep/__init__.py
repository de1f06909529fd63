"""Plan a grid into few fits, score every candidate from them, and keep the results."""
