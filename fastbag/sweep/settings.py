"""Gather a sweep's candidates into settings, best first."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbag.evaluation.comparisons import N_ROW_BLOCKS, N_TREE_EFFECTS, Replicates
from fastbag.plots.setting import Setting
from fastbag.sweep.plan import identity
from fastbag.sweep.replicates import ROW_BLOCKS, TREE_EFFECTS, replicate_key
from fastbag.sweep.results import OVERLAP, comparable_candidates, ranks


def tree_count_name(results: dict[str, Any]) -> str | None:
    """Return the grid's name for the number of trees. Of several, it is the most varied."""
    names = [key[6:] for key in results if re.fullmatch("param_(.*__)?n_estimators", key)]
    return max(names, key=lambda n: len(set(results[f"param_{n}"].compressed())), default=None)


def collect_settings(
    results: dict[str, Any], name: str, replicates: Mapping[str, Any]
) -> list[Setting]:
    """A `random_state` in the grid is no setting: its scores are averaged."""
    grid, count_name = results["params"], tree_count_name(results)
    names = [key[6:] for key in results if key.startswith("param_")]
    own = [n for n in names if n != count_name and n.split("__")[-1] != "random_state"]
    groups: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, params in enumerate(grid):
        count = params.get(count_name, 0)
        key = identity({n: params[n] for n in own if n in params})
        groups[key][count if isinstance(count, int | np.integer) else 0].append(index)
    varied = [n for n in own if len({key for whole in groups for key in whole if key[0] == n}) > 1]
    varied += [n for n in own if n not in varied and any(n not in params for params in grid)]

    def columns(unit: str) -> Any:
        pattern = re.compile(f"{unit}[0-9]+_test_{re.escape(name)}")
        return np.array([column for key, column in results.items() if pattern.fullmatch(key)])

    def replicated(kind: str, count: int) -> Any:
        return np.array(
            [replicates.get(replicate_key(kind, k, name), absent) for k in range(count)]
        )

    splits, seeds, means = columns("split"), columns("seed"), results[f"mean_test_{name}"]
    comparable, absent, settings = (
        comparable_candidates(results, name),
        np.full(len(grid), np.nan),
        [],
    )
    effects, blocks = replicated(TREE_EFFECTS, N_TREE_EFFECTS), replicated(ROW_BLOCKS, N_ROW_BLOCKS)
    overlap = replicates.get(OVERLAP, 1 / max(len(splits) - 1, 1))  # By default, that of folds.
    for by_count in groups.values():
        counts = sorted(by_count)
        last = by_count[counts[-1]]
        scores = np.array([sum(means[k] for k in by_count[n]) / len(by_count[n]) for n in counts])
        fair = comparable[[by_count[count][0] for count in counts]]
        repeats = Replicates(
            by_split=splits[:, last].mean(axis=1),
            overlap=overlap,
            by_block=blocks[:, last].mean(axis=1),
            by_seed=seeds[:, last].ravel() if len(seeds) else means[last],
            tree_effects=effects[:, last].mean(axis=1),
            n_trees=counts[-1],
        )
        sizes = (
            results.get(key, absent)[last].mean()
            for key in ("nodes", "error_floor", "trees_to_floor")
        )
        settings.append(
            Setting(
                {n: grid[last[0]][n] for n in varied if n in grid[last[0]]},
                np.array(counts),
                scores,
                int(np.argmax(np.where(fair & ~np.isnan(scores), scores, -np.inf))),
                last[0],
                repeats,
                bool(comparable[last[0]]),
                *sizes,
            )
        )
    places = ranks(np.array([s.score for s in settings]), comparable[[s.index for s in settings]])
    return [settings[k] for k in np.argsort(places, kind="stable")]
