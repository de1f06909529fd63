"""Compare the speed of the working tree with that of a git revision.

    python -m benchmarks.compare [REVISION] [--threshold 0.15] [--rounds 21] [--only trees,sweep]

Each side runs in a process of its own, and they take turns, so that a busy spell on the machine
slows both. It exits with 1 if the median of a step's paired ratios is past the threshold.
"""

import argparse
import io
import multiprocessing
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent


def use_package_in(folder):
    sys.path.insert(0, str(folder))
    import fastbag

    sys.path[0] = str(ROOT)
    if not Path(fastbag.__file__).is_relative_to(folder):
        raise ImportError(f"fastbag came from {fastbag.__file__}, not from {folder}")


@contextmanager
def processes_using(*folders):
    spawn = multiprocessing.get_context("spawn")
    sides = [ProcessPoolExecutor(1, spawn, use_package_in, (Path(folder),)) for folder in folders]
    with sides[0], sides[1]:
        yield sides


def step_names():
    from benchmarks.steps import STEPS

    return list(STEPS)


@cache
def warmed_up(name, scale):
    from benchmarks.steps import STEPS
    from benchmarks.workloads import Settings

    call = STEPS[name](Settings(scale))
    call()
    return call


def time_step(name, scale):
    call = warmed_up(name, scale)
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def paired_ratios(sides, name, scale, rounds):
    ratios = []
    for turn in range(rounds):
        order = sides if turn % 2 else sides[::-1]
        seconds = {side: side.submit(time_step, name, scale).result() for side in order}
        ratios.append(seconds[sides[1]] / seconds[sides[0]])
    return ratios


def compare(sides, options):
    """Print each step's ratio, and return the names of the slower ones."""
    slower = []
    for name in options.only or sides[1].submit(step_names).result():
        sides[1].submit(time_step, name, options.scale).result()
        if error := sides[0].submit(time_step, name, options.scale).exception():
            print(f"{name:15} does not run in {options.revision}: {error!r}")
            continue
        ratios = paired_ratios(sides, name, options.scale, options.rounds)
        if statistics.median(ratios) > 1 + options.threshold / 2:  # Measure more before deciding.
            ratios += paired_ratios(sides, name, options.scale, 2 * options.rounds)
        ratio = statistics.median(ratios)
        slower += [name] * (ratio > 1 + options.threshold)
        print(f"{name:15} {ratio:5.2f}× the time{'  SLOWER' * (name in slower)}", flush=True)
    return slower


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("revision", nargs="?", default="HEAD")
    parser.add_argument("--threshold", type=float, default=0.15, help="the slowdown that fails")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--scale", type=float, default=1.0, help="use this share of the rows")
    parser.add_argument("--only", type=lambda names: names.split(","), help="steps to run")
    options = parser.parse_args()
    archive = subprocess.run(
        ["git", "archive", options.revision, "fastbag"], cwd=ROOT, stdout=subprocess.PIPE
    )
    if archive.returncode:
        return 2
    with (
        tempfile.TemporaryDirectory() as old,
        tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files,
    ):
        files.extractall(old, filter="data")
        with processes_using(old, ROOT) as sides:
            return 1 if compare(sides, options) else 0


if __name__ == "__main__":
    sys.exit(main())
