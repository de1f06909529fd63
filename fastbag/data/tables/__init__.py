"""Reading and writing table files: delimited text, .xlsx workbooks and Parquet.

`TableSource.open` in `source.py` is the way in. This package finds the table in a file and yields
its cells. Parsing those as numbers, times or levels is the job of `fastbag.data.columns`.
docs/tables.md states the rules that both follow.

A text file goes through these steps. A worksheet joins at the second.

1. `sniffing.py` infers the encoding and the dialect from a sample, and `delimited.py` splits the
   text into records.
2. `layout.py` and `header.py` find the preamble and the header in the first records.
3. `body.py` turns the records below the header into rows, and `footer.py` finds where they end.

Vocabulary:

record, field
    What the CSV parser returns. A record is one line, or several if a quoted field has line
    breaks. It can have any number of fields, and need not belong to the table.
row, cell
    A record of data and its fields, once it has been given one cell for each column.
dialect
    The delimiter and the quote character. Options and messages call the delimiter "separator".
preamble, footer
    The records above the table (titles, comments) and below it (totals, notes).
rule
    A record that draws a horizontal line, such as `-----` or `|---|---|`.
value, word
    A field that parses as a number or a time, and one that holds any other text.
value column
    A column that holds at least as many values as words. A word in it is the main sign that a
    record is a header or a note and not data.
"""
