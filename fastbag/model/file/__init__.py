"""A model as plain arrays and a description. docs/model-file.md gives the format."""
