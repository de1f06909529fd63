"""Infer a text file's encoding and dialect from its beginning.

Each candidate dialect parses the sample, and the one that gives the most consistent table wins.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fastbag.data.tables import delimited
from fastbag.data.tables.delimited import COMMA, DELIMITERS, SPACES, TAB, Dialect, Lines
from fastbag.data.tables.layout import count_comments, count_model_names
from fastbag.data.tables.records import VALUE, WORD, Records, field_type

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_SAMPLE_BYTES = 1 << 25


def sniff_encoding(path: Path, training_encoding: str) -> str:
    """Return the name of a file's encoding.

    A table has too little prose to tell one code page from another. So a file that is not Unicode
    is taken to have `training_encoding` if the model has one, and otherwise Windows-1252.
    """
    import chardet  # It loads slowly, and is not needed if the user names the encoding.

    with delimited.open_file(path, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    name = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if training_encoding and not (name or "").lower().startswith(("utf", "ascii")):
        return training_encoding
    if name is None:
        raise ValueError(f"{path.name} is not text. Save it as CSV, TSV, Parquet or .xlsx.")
    return name.replace("ascii", "utf-8")  # Other characters may come after the sample.


class _Score(NamedTuple):
    """How well a dialect parses a sample. Scores compare field by field, and higher is better.

    `n_names` counts the model's column names in the record that has most of them. `n_regular`
    counts the lines in records of the commonest length. `purity` is minus the number of columns
    whose words contain another delimiter. `n_value_columns` counts those with a number or a time.
    """

    n_names: int
    n_regular: int
    purity: int
    n_value_columns: int

    @property
    def structure(self) -> tuple[int, int]:
        """The strong evidence. The other two fields only break ties."""
        return self.n_names, self.n_regular


def sniff_dialect(sample: Lines, delimiter: str | None, names: Sequence[str]) -> Dialect:
    """Return the dialect that best finds a model's column `names` and gives records of one length.

    If the user gave a `delimiter`, or the first line is Excel's `sep=;`, only the quote is
    inferred. Apostrophes are far commoner than single quotes, so `'` must give a strictly better
    structure than `"`. A file in which no delimiter fits is read as one column of a CSV file.
    """
    if not sample:
        return Dialect(COMMA)
    first_line = sample[0][1].strip('"')
    if delimiter is None and first_line.lower().startswith("sep="):
        delimiter = first_line[len("sep=")]
    quotes = ['"', "'"] if any("'" in text for _, text in sample) else ['"']
    dialects = [Dialect(mark, quote) for quote in quotes for mark in delimiter or DELIMITERS]
    scores = {dialect: _score(dialect, dialect.parse(sample), names) for dialect in dialects}
    dialects = [d for d in dialects if d.delimiter != SPACES or _spaces_fit(d, scores, sample)]
    best = max(dialects, key=lambda d: (scores[d].structure, d.quote == '"', scores[d]))
    return best if scores[best].n_regular or delimiter else Dialect(COMMA)


def _spaces_fit(dialect: Dialect, scores: dict[Dialect, _Score], sample: Lines) -> bool:
    """Return whether a dialect that splits at spaces may compete with the others.

    Splitting the words within fields can also give records of one length. So if other delimiters
    remain in its words, it must fit over twice as many lines as any of them does.

    It also splits at tabs, but loses empty fields, which a space within a field can hide. So it
    must do strictly better than tabs. It is ruled out if the records seem to omit their last
    empty fields, because tabs then score worse than they deserve.
    """
    score, tab_score = scores[dialect], scores.get(Dialect(TAB))
    rival = max((s.n_regular for d, s in scores.items() if d.delimiter != SPACES), default=0)
    if score.purity < 0 and score.n_regular <= 2 * rival:
        return False
    if tab_score is None or not tab_score.n_regular:
        return True
    n_tabs = [text.count(TAB) for _, text in sample if TAB in text]
    omits_last_fields = 2 * len(n_tabs) > len(sample) and n_tabs[0] == max(n_tabs) > min(n_tabs)
    return score.structure > tab_score.structure and not omits_last_fields


def _score(dialect: Dialect, records: Records, names: Sequence[str]) -> _Score:
    header = max(records, key=lambda record: count_model_names(record, names))
    n_names = count_model_names(header, names)
    n_lines: Counter[int] = Counter()  # By the length of the record.
    for record in records[count_comments(records) :]:
        # An apostrophe that is taken for a quote earns nothing for the lines that it swallows.
        n_lines[len(record.fields)] += record.next_line - record.line if dialect.quote == '"' else 1
    if not (n_names and len(header.fields) == 1):  # Any delimiter that is absent gives one column.
        del n_lines[1]
    length = max(n_lines, key=lambda length: (n_lines[length], length), default=0)
    body = [record.fields for record in records if len(record.fields) == length][1:]
    columns = list(zip(*body[-delimited.MIN_SAMPLE_LINES :], strict=True))
    others = set(DELIMITERS) - {dialect.delimiter, SPACES}
    n_impure = sum(any(others & set(f) and field_type(f) == WORD for f in c) for c in columns)
    n_value_columns = sum(VALUE in map(field_type, column) for column in columns)
    return _Score(n_names, n_lines[length], -n_impure, n_value_columns)
