"""Group the candidates in a sweep's `cv_results_` into settings, and rank those.

A setting is all the candidates that differ only in their number of trees and their seed.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastbag.evaluation.comparisons import N_ROW_BLOCKS, N_TREE_EFFECTS, Replicates
from fastbag.kernels.layout import F64
from fastbag.plots.setting import Setting
from fastbag.sweep.grid import params_key
from fastbag.sweep.replicates import ROW_BLOCKS, TREE_EFFECTS, replicate_key
from fastbag.sweep.results import OVERLAP, comparable_candidates, rank_scores
from fastbag.sweep.wrappers import Params


def trees_param_name(candidates: Sequence[Params]) -> str | None:
    """Return the grid's name for `n_estimators`. Of several, take the one with the most values."""
    names = sorted({name for keys in set(map(tuple, candidates)) for name in keys})
    names = [name for name in names if name.split("__")[-1] == "n_estimators"]
    return max(names, key=lambda n: len({repr(p[n]) for p in candidates if n in p}), default=None)


def collect_settings(
    results: dict[str, Any], name: str, replicates: Mapping[str, Any]
) -> list[Setting]:
    """Return the settings, best first by the score `name` at their largest number of trees.

    Scores are averaged over any `random_state` in the grid. `replicates` holds the extra scores
    that standard errors need, from `average_replicates`.
    """
    candidates, means = results["params"], results[f"mean_test_{name}"]
    unknown = np.full(len(candidates), np.nan)

    def result_columns(prefix: str) -> F64:
        pattern = re.compile(f"{prefix}[0-9]+_test_{re.escape(name)}")
        return np.array([column for key, column in results.items() if pattern.fullmatch(key)])

    def replicate_columns(kind: str, count: int) -> F64:
        keys = [replicate_key(kind, k, name) for k in range(count)]
        return np.array([replicates.get(key, unknown) for key in keys])

    # Each of these has the shape (replicates, candidates).
    by_split, by_seed = result_columns("split"), result_columns("seed")
    by_block = replicate_columns(ROW_BLOCKS, N_ROW_BLOCKS)
    tree_effects = replicate_columns(TREE_EFFECTS, N_TREE_EFFECTS)
    overlap = replicates.get(OVERLAP, 1 / max(len(by_split) - 1, 1))  # The default is k-fold's.
    comparable = comparable_candidates(results, name)
    dropped_at = results.get("dropped_at", np.zeros(len(candidates)))

    def seed_range(by_trees: list[list[int]]) -> F64 | None:
        table = by_seed if len(by_seed) else means[None]
        if len(table) == len(by_trees[-1]) == 1:
            return None
        return np.array([[table[:, k].min(), table[:, k].max()] for k in by_trees]).T

    settings = []
    groups, varied = _group_candidates(results)
    for by_trees in groups:
        trees = sorted(by_trees)
        largest = by_trees[trees[-1]]  # The candidates with the most trees, one for each seed.
        index = largest[0]
        scores = np.array([sum(means[k] for k in by_trees[n]) / len(by_trees[n]) for n in trees])
        is_valid = comparable[[by_trees[n][0] for n in trees]] & ~np.isnan(scores)
        setting = Setting(
            params={key: candidates[index][key] for key in varied if key in candidates[index]},
            trees=np.array(trees),
            scores=scores,
            peak=int(np.argmax(np.where(is_valid, scores, -np.inf))),
            index=index,
            replicates=Replicates(
                by_split=by_split[:, largest].mean(axis=1),
                overlap=overlap,
                by_block=by_block[:, largest].mean(axis=1),
                by_seed=by_seed[:, largest].ravel() if len(by_seed) else means[largest],
                tree_effects=tree_effects[:, largest].mean(axis=1),
                n_trees=trees[-1],
            ),
            comparable=bool(comparable[index]),
            nodes=results.get("nodes", unknown)[largest].mean(),
            floor=results.get("error_floor", unknown)[largest].mean(),
            trees_to_floor=results.get("trees_to_floor", unknown)[largest].mean(),
            seed_range=seed_range([by_trees[n] for n in trees]),
            is_dropped=bool(dropped_at[index] and np.isnan(scores[-1])),
        )
        settings.append(setting)
    scores = np.array([setting.score for setting in settings])
    ranking = rank_scores(scores, comparable[[setting.index for setting in settings]])
    return [settings[k] for k in np.argsort(ranking, kind="stable")]


def _group_candidates(results: dict[str, Any]) -> tuple[list[dict[int, list[int]]], list[str]]:
    """Return the candidates of each setting, and the names of the parameters that tell them apart.

    A setting's dict maps a number of trees to positions in `cv_results_`. That number is 0 where
    the grid does not set it.
    """
    candidates, trees_param = results["params"], trees_param_name(results["params"])
    names = [key.removeprefix("param_") for key in results if key.startswith("param_")]
    names = [n for n in names if n != trees_param and n.split("__")[-1] != "random_state"]
    groups: dict[Any, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, params in enumerate(candidates):
        n_trees = params.get(trees_param)
        key = params_key({name: params[name] for name in names if name in params})
        groups[key][int(n_trees) if isinstance(n_trees, int | np.integer) else 0].append(index)
    items = {item for key in groups for item in key}  # Each begins with a parameter's name.
    varied = [name for name in names if sum(item[0] == name for item in items) > 1]
    # In a list of grids, a parameter also varies if only some candidates have it.
    varied += [n for n in names if n not in varied and any(n not in each for each in candidates)]
    return list(groups.values()), varied
