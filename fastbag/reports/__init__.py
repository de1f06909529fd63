"""The report on a model and some new rows. The `evaluation` package computes its figures."""
