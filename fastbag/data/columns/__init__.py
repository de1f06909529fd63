"""Infer the type of each column, parse its cells, and encode them as floats.

The entry point is `CellReader`, in `reader.py`. These terms are used throughout:

kind
    The inferred type of a column: number, time, duration, text, empty or id.
format
    One of several ways to parse text of one kind. For numbers it is the decimal mark, and for
    dates it is the order of day, month and year.
level, code
    A distinct value of a text or categorical column, and the integer that stands for it.
missing-value marker
    Text that means "no value", such as `NA`.

docs/tables.md states the rules as users see them.
"""
