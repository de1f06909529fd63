"""After Ctrl-C, show and save the scores of the fits that had finished."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from fastbag.cli.output_folder import PARTIAL_RESULTS, OutputFolder
from fastbag.cli.printing import Printer
from fastbag.plots.setting import Measure, describe_params
from fastbag.sweep.records import Record
from fastbag.text import TableColumn, format_counts

_MAX_SETTINGS = 12


@contextmanager
def reporting_interruption(
    folder: OutputFolder, params: Collection[str], printer: Printer
) -> Iterator[None]:
    """On Ctrl-C, write any partial results, and say how to resume. `params` are the grid's."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        messages = Printer(stderr=True)
        if records := getattr(interrupt, "results", []):
            path = folder.write_records(PARTIAL_RESULTS, records, params)
            _print_latest_table(printer, records, params)
            messages.line(f"The scores of the finished fits are in {path}")
        messages.line("Interrupted. Run the same command again to resume.")
        raise


def _print_latest_table(printer: Printer, records: list[Record], params: Collection[str]) -> None:
    """Print the best settings on the table that was last worked on, by its first metric."""
    table = records[-1].get("table")
    records = [record for record in records if record.get("table") == table]
    metric, n_trees = records[0]["metric"], max(record["trees"] for record in records)
    scores: dict[str, dict[tuple[int, int], float]] = defaultdict(dict)
    for record in records:
        if (record["metric"], record["trees"]) == (metric, n_trees):
            setting = describe_params(
                {n: record[n] for n in params if n in record and n != "random_state"}
            )
            label = ", ".join(filter(None, [record.get("family"), setting]))
            scores[label][record["split"], record["seed"]] = record["value"]
    # Settings can be compared only on the fits that all of them have.
    common = set.intersection(*map(set, scores.values()))
    means = {
        label: sum(by_fit[fit] for fit in common or by_fit) / len(common or by_fit)
        for label, by_fit in scores.items()
    }
    best = sorted(means, key=lambda label: -means[label])[:_MAX_SETTINGS]
    counts = format_counts(len(common or scores[label]) for label in best)
    columns = [
        TableColumn("setting", best),
        Measure(metric).table_column([means[label] for label in best]),
        TableColumn("fits", counts, "the splits and seeds that the score is a mean of"),
    ]
    printer.table(f"So far{f' on {table}' if table else ''}, with {n_trees} trees", columns)
