"""Search a node by its non-zeros alone. These *entries* are numbered by feature and value."""
