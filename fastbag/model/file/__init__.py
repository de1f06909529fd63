"""Store a model as plain arrays and a JSON description. docs/model-file.md gives the format."""
