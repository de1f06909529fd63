"""Compile the kernels that are not in the cache yet, on all cores.

It runs before the tests, whose parallel processes would otherwise each compile the same kernels.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from precompile import ACTS, BYTES_PER_COMPILER, perform

from fastbag.parallel.memory import affordable_jobs


def main() -> None:
    n_jobs = min(affordable_jobs(None, BYTES_PER_COMPILER), len(ACTS))
    with ProcessPoolExecutor(n_jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(perform, range(len(ACTS))))


if __name__ == "__main__":
    main()
