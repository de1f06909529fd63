"""Compile the kernels that are not in the cache yet, on all cores.

It runs before the tests, whose parallel processes would otherwise each compile the same kernels.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from precompile import BYTES_PER_COMPILER, WORKLOADS, run_workload

from fastbag.parallel.memory import n_jobs_within_memory


def main() -> None:
    n_jobs = min(n_jobs_within_memory(None, BYTES_PER_COMPILER), len(WORKLOADS))
    with ProcessPoolExecutor(n_jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_workload, range(len(WORKLOADS))))


if __name__ == "__main__":
    main()
