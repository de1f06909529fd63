"""Check the working tree against a git revision for more time, memory or test error.

Each side runs in a process of its own, and they take turns, so that a busy spell on the machine
slows both. docs/regression-gate.md is the manual.
"""

import argparse
import io
import json
import math
import multiprocessing
import statistics
import subprocess
import sys
import tarfile
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from benchmarks import measuring

ROOT = Path(__file__).resolve().parent.parent
_NEGLIGIBLE_BYTES = 1 << 20  # The peak varies by about this much with the timing of threads.
_VERDICTS = {"time": "SLOWER", "memory": "MORE MEMORY", "error": "LESS ACCURATE"}


class Status(IntEnum):
    PASSED = 0
    WORSE = 1
    USAGE = 2  # As argparse has it.
    NOTHING_COMPARED = 3
    BROKEN = 4


def build_parser():
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("revision", nargs="?", default="HEAD")
    add("--only", type=lambda names: names.split(","), help="the steps to run, with commas")
    add("--workload", type=Path, action="append", default=[], help="a file of your own steps")
    add("--json", type=Path, help="write the results to this file")
    add("--threshold", type=float, default=0.15, help="the rise in time that fails")
    add("--memory-threshold", type=float, default=0.15, help="the rise in memory that fails")
    add("--error-threshold", type=float, default=0.05, help="the rise in test error that fails")
    add("--rounds", type=int, default=21, help="how often to time each step on each side")
    add("--scale", type=float, default=1.0, help="use this share of the rows")
    return parser


def baseline_folder(root, revision):
    """Return a folder with a revision's package, or None if git knows no such revision.

    It is kept, and named after the package's contents, so that its machine code is compiled once.
    """
    git = ["git", "-C", root]
    tree = subprocess.run(
        [*git, "rev-parse", "-q", "--verify", f"{revision}:fastbag"], capture_output=True, text=True
    )
    if tree.returncode:
        return None
    folder = root / ".benchmarks" / "baselines" / tree.stdout.strip()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output([*git, "archive", revision, "fastbag"])
        with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(Path(partial, "complete"), filter="data")
            Path(partial, "complete").rename(folder)
    return folder


@contextmanager
def processes_using(folders, workloads=(), scale=1.0):
    """Yield a process for each of two folders with a fastbag, and the futures of their `load`."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        sides = [first, second]
        pairs = zip(sides, folders, strict=True)
        yield sides, [side.submit(measuring.load, path, workloads, scale) for side, path in pairs]


def timed_pairs(sides, name, rounds):
    """Return (baseline, working tree) pairs of seconds. The sides take turns to go first."""
    pairs = []
    for turn in range(rounds):
        order = sides if turn % 2 else sides[::-1]
        seconds = {side: side.submit(measuring.measure_seconds, name).result() for side in order}
        pairs.append([seconds[side] for side in sides])
    return pairs


def median_ratio(pairs):
    return statistics.median(new / old for old, new in pairs)


def comparison(old, new, threshold, ratio=None, slack=0):
    """Return the result for one measure. An error that has become NaN is worse."""
    if ratio is None:
        ratio = 1.0 if old == new else new / old if old else math.inf
        is_worse = not (new <= old + max(threshold * abs(old), slack) or math.isnan(old))
    else:
        is_worse = ratio > 1 + threshold
    figures = {"baseline": old, "working_tree": new, "ratio": ratio}
    return {k: v if math.isfinite(v) else None for k, v in figures.items()} | {"worse": is_worse}


def compare_step(sides, name, options):
    """Return a step's results by measure, or else why it could not be compared."""
    measured = []
    for side, outcome in zip(sides[::-1], ("failed", "skipped"), strict=True):
        future = side.submit(measuring.measure_memory_and_error, name)
        if error := future.exception():
            return {outcome: repr(error)}
        measured.append(future.result())
    (new_peak, new_error), (old_peak, old_error) = measured
    pairs = timed_pairs(sides, name, options.rounds)
    if median_ratio(pairs) > 1 + options.threshold / 2:  # Measure more before deciding.
        pairs += timed_pairs(sides, name, 2 * options.rounds)
    seconds = map(statistics.median, zip(*pairs, strict=True))
    results = {
        "time": comparison(*seconds, options.threshold, ratio=median_ratio(pairs)),
        "memory": comparison(old_peak, new_peak, options.memory_threshold, slack=_NEGLIGIBLE_BYTES),
    }
    if new_error is not None:
        results["error"] = comparison(old_error, new_error, options.error_threshold)
    return results


def describe(results):
    if "failed" in results:
        return f"FAILS in the working tree: {results['failed']}"
    if "skipped" in results:
        return f"does not run in the baseline: {results['skipped']}"
    ratios = [f"{name} {result['ratio'] or math.nan:5.2f}×" for name, result in results.items()]
    return "  ".join(ratios + [_VERDICTS[name] for name in results if results[name]["worse"]])


def overall_status(steps):
    compared = [results for results in steps.values() if "time" in results]
    if any("failed" in results for results in steps.values()):
        return Status.BROKEN
    if not compared:
        return Status.NOTHING_COMPARED
    is_worse = any(result["worse"] for results in compared for result in results.values())
    return Status.WORSE if is_worse else Status.PASSED


def compare(folders, options, parser):
    """Print each step's results as they come, and return them by the step's name."""
    steps = {}
    with processes_using(folders, options.workload, options.scale) as (sides, loads):
        known = loads[1].result()
        if unknown := [name for name in options.only or () if name not in known]:
            parser.error(f'there is no step "{unknown[0]}". The steps are: {", ".join(known)}')
        for name in options.only or known:
            if error := loads[0].exception():
                steps[name] = {"skipped": repr(error)}
            else:
                steps[name] = compare_step(sides, name, options)
            print(f"{name:15} {describe(steps[name])}", flush=True)
    return steps


def main(arguments=None, root=ROOT):
    """Run the comparison in the clone at `root`, and return the exit status."""
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be positive")
    for path in options.workload:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    try:
        if (baseline := baseline_folder(root, options.revision)) is None:
            parser.error(f'"{options.revision}" is not a revision that has fastbag')
        steps = compare([baseline, root], options, parser)
        status = overall_status(steps)
    except Exception:  # Python would exit with 1, which here means a regression.
        traceback.print_exc()
        steps, status = {}, Status.BROKEN
    if status == Status.NOTHING_COMPARED:
        print("Nothing was compared.", file=sys.stderr)
    if options.json:
        report = {"revision": options.revision, "status": status.name.lower(), "steps": steps}
        options.json.write_text(json.dumps(report, indent=1), "utf-8")
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
