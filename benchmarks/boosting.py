"""One boosted member against LightGBM. It rewrites the figures in docs/boosting.md.

python -m benchmarks.boosting --tables DIR     # DIR holds medium/.
"""

import argparse
import importlib
from functools import partial
from importlib import metadata
from pathlib import Path

from scipy.stats import gmean

import fastbag
from benchmarks.report import ROOT, duration, rewrite_figures, table
from benchmarks.tuning import OF_VALUES, measure
from benchmarks.tuning_peers import answering, encoder, kind
from benchmarks.workloads import MEDIUM, Settings, read_table

ROUNDS, DEPTHS, LEAF_ROWS = 300, (3, 6), 20


def member(depth, X, y, classes, seed):
    """A member with so many folds that it sees all but a thousandth of the rows."""
    model = kind(fastbag, "BaggedBoosting", classes)(
        1, n_rounds=ROUNDS, max_depth=depth, min_samples_leaf=LEAF_ROWS, subsample=1.0,
        n_iter_no_change=None, n_folds=1000, oob_score=False, n_jobs=1, random_state=seed,
    )  # fmt: skip
    return answering(model.fit(X, y), classes)


def lightgbm(depth, X, y, classes, seed):
    encode = encoder(X, as_codes=True)
    model = kind(importlib.import_module("lightgbm"), "LGBM", classes)(
        n_estimators=ROUNDS, max_depth=depth, num_leaves=2**depth, min_child_samples=LEAF_ROWS,
        n_jobs=1, random_state=seed, verbose=-1,
    )  # fmt: skip
    return answering(model.fit(encode(X), y), classes, encode)


def compare(X, y, classes, depth, n_splits):
    """Return the member's seconds, and LightGBM's time and error over the member's."""
    models = {"fastbag": partial(member, depth), "LightGBM": partial(lightgbm, depth)}
    found = measure(X, y, classes, n_splits, models)
    ratios = found.LightGBM / found.fastbag
    return found.fastbag.seconds, ratios.seconds, ratios.error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    rows, all_ratios = [], []
    for name in sorted(MEDIUM):
        X, y = read_table(name, Settings(1, options.tables))
        compare(X[::20], y[::20], name not in OF_VALUES, 1, 1)  # Loads the machine code.
        found = [compare(X, y, name not in OF_VALUES, depth, options.splits) for depth in DEPTHS]
        rows.append(
            [name, *(c for t, s, e in found for c in (duration(t), f"{s:.2f}", f"{e:.2f}"))]
        )
        all_ratios.append([ratios for _, *ratios in found])
        print(*rows[-1], flush=True)
    means = (cell for s, e in gmean(all_ratios) for cell in ("", f"{s:.2f}", f"{e:.2f}"))
    kinds = ("member's time", "time ratio", "error ratio")
    headings = ["Table", *(f"Depth {depth}: {kind}" for depth in DEPTHS for kind in kinds)]
    figures = table(headings, [*rows, ["Geometric mean", *means]])
    version = f"LightGBM's version is {metadata.version('lightgbm')}."
    rewrite_figures(ROOT / "docs" / "boosting.md", f"{figures}\n\n{version}")


if __name__ == "__main__":
    main()
