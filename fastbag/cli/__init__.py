"""The `fastbag` command. `app.py` is its entry point, and each subcommand has a module."""
