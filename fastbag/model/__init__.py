"""A fitted model: its trees, their settings and transforms, prediction, and its file."""
