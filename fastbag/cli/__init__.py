"""The `fastbag` command: arguments, table files, printed tables and plots."""
