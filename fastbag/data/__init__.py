"""Table files, and the one way from cells to the numbers that trees are grown on."""
