"""Search a node by real sums, which serve every criterion, any weights and any outputs."""
