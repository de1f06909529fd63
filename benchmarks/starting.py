"""Time an install, and whole processes after it. It rewrites the figures in docs/deploying.md.

python -m benchmarks.starting
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.compare import ROOT, median_ratio, processes_using, timed_pairs

ROUNDS = 15
WINE = ROOT / "fastbag" / "datasets" / "winequality-red.csv"
SCRIPT = """
import numpy as np
from {} import RandomForest{} as Forest
X = np.random.default_rng(0).random((2000, 20))
y = X[:, :5].sum(axis=1)
Forest(100, n_jobs={}).fit(X, y {}).predict(X[:100])
"""
SWEEP = ["-m", "fastbag", "sweep", "--out"]
# Each comparison has a command, and another that it is compared with.
COMPARISONS = {
    "The first `fastbag sweep`, against the second": ([*SWEEP, "first"], [*SWEEP, "second"]),
    **{
        f"A script that fits 100 {kind} trees on 2,000 × 20, against scikit-learn {threads}": [
            ["-c", SCRIPT.format(library, name, jobs, rule)]
            for library in ("fastbag", "sklearn.ensemble")
        ]
        for kind, name, rule in [
            ("regression", "Regressor", ""),
            ("classification", "Classifier", "> 2.5"),
        ]
        for threads, jobs in [("at its defaults", None), ("on all cores", -1)]
    },
    "`fastbag predict` of one row, against `import sklearn.ensemble`": (
        ["-m", "fastbag", "predict", "../model.fastbag", "../row.csv"],
        ["-c", "import sklearn.ensemble"],
    ),
}


def seconds_of(arguments, folder, **settings):
    began = time.perf_counter()
    command, settings = [sys.executable, *map(str, arguments)], os.environ | settings
    subprocess.run(command, cwd=folder, env=settings, check=True, capture_output=True)
    return time.perf_counter() - began


def install(site, cpus):
    arguments = ["-m", "pip", "install", "--no-deps", "--target", site, ROOT]
    return seconds_of(arguments, None, FASTBAG_CPUS=cpus)


def time_comparisons(site, folder, rounds):
    """Return each comparison's two medians. Every pair of commands gets a new home."""
    (folder / "row.csv").write_text("\n".join(WINE.read_text().splitlines()[:2]))
    fit = ["-m", "fastbag", "fit", WINE, "--save", "model.fastbag"]
    seconds_of(fit, folder, PYTHONPATH=str(site))
    times = defaultdict(list)
    for _ in range(rounds):
        for name, commands in COMPARISONS.items():
            with tempfile.TemporaryDirectory(dir=folder) as home:
                settings = {"PYTHONPATH": str(site), "HOME": home}
                times[name].append([seconds_of(command, home, **settings) for command in commands])
    return {name: [*map(median, zip(*pairs, strict=True))] for name, pairs in times.items()}


def main():
    # Here, because it imports fastbag, which each process of `processes_using` must do itself.
    from benchmarks.report import duration, rewrite_figures, table

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain, built = folder / "plain", folder / "built"
        installs = [install(built, "host"), install(plain, "none")]
        pairs = {"`pip install` of fastbag alone, against that with no machine code": installs}
        pairs |= time_comparisons(built, folder, ROUNDS)
        pairs["With no machine code, the first `fastbag sweep`, against the second"] = [
            seconds_of([*SWEEP, out], folder, PYTHONPATH=str(plain)) for out in "ab"
        ]
        with processes_using([plain, built]) as (sides, loads):
            steps = loads[1].result()
            ratios = [median_ratio(timed_pairs(sides, step, 2 * ROUNDS + 1)) for step in steps]
        if any((built / "fastbag").rglob("__pycache__/*.nbc")):
            sys.exit("The install compiled on first use, so these figures would mislead.")
    rows = [[name, *map(duration, (a, b)), f"{a / b:.2f}"] for name, (a, b) in pairs.items()]
    figures = (
        f"{table(['Whole processes', 'Time', 'Against', 'Ratio'], rows)}\n\n"
        f"On the {len(steps)} steps of `benchmarks.compare`, the installed code takes "
        f"{geometric_mean(ratios):.2f} of the time of code that\nwas compiled on first use: from "
        f"{min(ratios):.2f} to {max(ratios):.2f}."
    )
    rewrite_figures(ROOT / "docs" / "deploying.md", figures)
    print(figures, dict(zip(steps, (round(ratio, 2) for ratio in ratios), strict=True)))


if __name__ == "__main__":
    main()
