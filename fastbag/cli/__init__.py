"""The `fastbag` command: options and printing."""
