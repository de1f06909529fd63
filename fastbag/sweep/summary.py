"""A finished sweep as curves: one for each combination of all but the number of trees."""

from typing import Any

import numpy as np

from fastbag.plots.curve import Curve, Measure

_FLOORS: dict[str, Any] = {
    "neg_mean_squared_error": np.asarray,
    "neg_root_mean_squared_error": np.sqrt,
}


def describe(params: dict[str, Any], names: list[str]) -> str:
    words = [
        f"depth {params[name]}" if name == "max_depth" else f"{name}={params[name]}"
        for name in names
    ]
    return ", ".join(words).replace("depth None", "full depth")


def collect_curves(
    results: dict[str, Any], grid: dict[str, list[Any]], measure: Measure
) -> list[Curve]:
    """Return the curves, in the grid's order."""
    varied = [name for name in grid if name == "max_depth" or len(grid[name]) > 1]
    varied = [name for name in varied if name != "n_estimators"]
    members: dict[str, list[int]] = {}
    for index, params in enumerate(results["params"]):
        members.setdefault(describe(params, varied), []).append(index)
    floors = np.full(len(results["params"]), np.nan)
    if measure.scoring in _FLOORS and "error_floor" in results:
        floors = _FLOORS[measure.scoring](results["error_floor"])
    curves = []
    for label, indices in members.items():
        best = int(results["rank_test_score"][indices].argmin())
        row = indices[best]
        curves.append(
            Curve(
                params=results["params"][row],
                label=label,
                trees=np.asarray(results["param_n_estimators"][indices]),
                values=measure.shown(results["mean_test_score"][indices]),
                best=best,
                spread=results["std_test_score"][row],
                rank=results["rank_test_score"][row],
                floor=floors[row],
                trees_to_floor=np.nan if np.isnan(floors[row]) else results["trees_to_floor"][row],
            )
        )
    return curves
