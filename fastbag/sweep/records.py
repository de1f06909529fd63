"""A sweep's scores as tidy records: one for each candidate, split, seed and metric."""

from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from fastbag.sweep.job import Outcomes, Sweep
from fastbag.sweep.results import TIMES, score_tables
from fastbag.sweep.wrappers import Params

Record = dict[str, Any]
# Arrays of the shape (candidates, splits, seeds) or (candidates,). Pickled searches hold them.
FitTables = dict[str, Any]


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped a sweep that has a checkpoint. `results` has the records of finished fits."""

    def __init__(self, message: str = "", results: Sequence[Record] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def fit_tables(sweep: Sweep, outcomes: Outcomes, trees_grown: Mapping[int, int]) -> FitTables:
    """Return what the records need. `trees_grown` is that of a race, for the dropped groups."""
    scores, times = score_tables(sweep, outcomes)
    is_scored = np.zeros(times[TIMES[0]].shape, bool)
    n_trees, seeds = np.empty((2, len(is_scored)), object)
    positions = []
    for index, group in enumerate(sweep.candidate_groups):
        seed = group.estimator.get_params().get(group.prefix + "random_state")
        for candidate in group.candidates:
            n_trees[candidate.position] = _plain(candidate.n_trees)
            seeds[candidate.position] = int(seed) if isinstance(seed, Integral) else 0
        limit = trees_grown.get(index)
        positions.append([c.position for c in group.candidates if not limit or c.n_trees <= limit])
    for job in outcomes:
        is_scored[positions[job.group_index], job.split_index, job.seed_offset] = True
    return {"scores": scores, "is_scored": is_scored, "trees": n_trees, "seeds": seeds, **times}


def tables_from_results(results: Mapping[str, Any], names: Sequence[str], trees: Any) -> FitTables:
    """Return the tables of a search that an earlier release pickled. Its seeds are averaged."""
    n_splits = sum(key.startswith("split") and key.endswith(f"_test_{names[0]}") for key in results)
    shape = (len(results["params"]), n_splits, 1)
    columns = {name: [results[f"split{k}_test_{name}"] for k in range(n_splits)] for name in names}
    return {
        "scores": {name: np.transpose(columns[name])[:, :, None] for name in names},
        "is_scored": np.ones(shape, bool),
        "trees": np.full(shape[0], trees, object),
        "seeds": np.full(shape[0], None),
        **{name: np.broadcast_to(results[f"mean_{name}"][:, None, None], shape) for name in TIMES},
    }


def tidy_records(
    grid: Sequence[Params], tables: FitTables, metrics: Mapping[str, str], trees_param: str | None
) -> list[Record]:
    """Return the records. `metrics` has the name to give each score, by its key in the tables.

    Settings vary fastest, so that a library which infers a column's type from the first records
    sees all the values of each parameter.
    """
    names = list(dict.fromkeys(name for params in grid for name in params if name != trees_param))
    trees = [
        _plain(p.get(trees_param or "", n)) for p, n in zip(grid, tables["trees"], strict=True)
    ]
    labels = [
        {name: _plain(params.get(name)) for name in names} | {"trees": n_trees}
        for params, n_trees in zip(grid, trees, strict=True)
    ]
    order = np.argsort([n if isinstance(n, int) else 0 for n in trees], kind="stable")
    records = []
    _, n_splits, n_seeds = tables["is_scored"].shape
    for split, offset, key in product(range(n_splits), range(n_seeds), metrics):
        scored = order[tables["is_scored"][order, split, offset]]
        arrays = [tables["scores"][key], *(tables[name] for name in TIMES)]
        columns = [array[scored, split, offset].tolist() for array in arrays]
        for index, value, *seconds in zip(scored.tolist(), *columns, strict=True):
            seed = tables["seeds"][index]
            fields = {"split": split, "seed": seed if seed is None else seed + offset}
            fields |= {"metric": metrics[key], "value": value}
            records.append(labels[index] | fields | dict(zip(TIMES, seconds, strict=True)))
    return records


def plain_params(params: Params) -> Params:
    """Return parameters in the form that records have them."""
    return {name: _plain(value) for name, value in params.items()}


def _plain(value: Any) -> Any:
    """Return a value as a Python scalar, or else as its text, since a cell can hold no more."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float | None) else " ".join(repr(value).split())
