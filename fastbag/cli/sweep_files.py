"""The files that `fastbag sweep` writes: its manifest, results and plots."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn import clone

from fastbag import datasets
from fastbag.cli.options import SweepOptions
from fastbag.cli.output_folder import Manifest, OutputFolder, describe_file
from fastbag.cli.validation import SplitDataset
from fastbag.data.problem import Problem
from fastbag.data.tables.writing import as_csv
from fastbag.files import atomic_write
from fastbag.kernels.layout import Array
from fastbag.plots import heatmap, sweeps
from fastbag.plots.bias_variance import bias_variance_size
from fastbag.plots.drawing import saved_figure, saved_panels
from fastbag.studies.decomposition import BiasVariance
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.search import SweepCV
from fastbag.sweep.summary import Summary
from fastbag.sweep.wrappers import configure

_RESULTS, _BIAS_VARIANCE = "results.csv", "bias-variance"
_PLOTS = ("curves", "heatmap", "effects", "steps", _BIAS_VARIANCE)


class SweepFiles:
    """Writes the folder of one sweep. Creating it checks that `--save` is clear of `--out`."""

    def __init__(self, options: SweepOptions) -> None:
        self._options, self._manifest = options, Manifest()
        self.folder = OutputFolder("sweep.json", [_RESULTS, f"{_BIAS_VARIANCE}.csv"], _PLOTS)
        self.folder.check_model_path(options.save, options.out)

    def claim_folder(self, problem: Problem, search: SweepCV, groups: Array | None) -> None:
        """Make the folder, and raise if it holds the results of another sweep.

        The manifest identifies a sweep by a fingerprint of the data and the search. That leaves out
        the grid and the number of seeds, so that they can grow. In format 1 it included them.
        """
        options, grouping = self._options, []
        # Explicit splits already reflect the groups, so these count only out of bag.
        if search.cv == "oob" and groups is not None and len(np.unique(groups)) < len(groups):
            grouping = [groups]
        table = fingerprint([problem.X, problem.y])
        digest = fingerprint([table, clone(search).set_params(param_grid={}, n_seeds=1), *grouping])

        def is_own(manifest: Manifest) -> bool:
            if manifest.get("format") == 1:
                parts = [problem.X, problem.y, search, *grouping]
                return manifest.get("fingerprint") == fingerprint(parts)
            return manifest.get("fingerprint") == digest

        self.folder.choose(options.out, f"{problem.name.split('.')[0]}-{digest[:8]}", is_own)
        self.folder.check_model_path(options.save, self.folder.path)
        source = (
            describe_file(options.file or datasets.RED_WINE) if options.dataset != "line" else {}
        )
        data = source | {"file": str(options.file or problem.name), "table_digest": table}
        self._manifest = {
            "fingerprint": digest,
            "family": options.family,
            "grid": search.param_grid,
            "scoring": search.scoring,
            "seeds": list(range(options.seed, options.seed + options.seeds)),
            "data": [
                data | {"rows": len(problem.y), "target": problem.target, "task": problem.task}
            ],
        }
        self.folder.create(self._manifest)

    def finish(self, files: Iterable[Path]) -> Path:
        return self.folder.finish(self._manifest, files)

    def _plot_path(self, name: str) -> Path:
        return self.folder.path / f"{name}.{self._options.plot_format}"

    def write_results(self, search: SweepCV, summary: Summary, target: str) -> dict[str, Path]:
        """Write the CSV file and the three plots, and return their paths by name.

        The CSV file leaves out the timings, so the same sweep always writes the same bytes.
        """
        results = search.cv_results_
        candidates = results["params"]
        table = {name: [str(params[name]) for params in candidates] for name in search.param_grid}
        for name in ("mean_test_score", "std_test_score", "rank_test_score", *results):
            if "time" not in name and not name.startswith("param"):
                table[name] = results[name]
        paths = {"results": self.folder.path / _RESULTS}
        with atomic_write(paths["results"]) as file:
            file.write(as_csv(table))
        for name, size, draw in [
            ("curves", sweeps.curves_size(summary.settings), search.plot_curves),
            ("heat map", heatmap.SIZE, search.plot_heatmap),
            ("effects", sweeps.effects_size(summary.settings), search.plot_effects),
        ]:
            paths[name] = self._plot_path(name.replace(" ", ""))
            with saved_figure(paths[name], size, f"Predicting {target}") as axes:
                draw(ax=axes)  # type: ignore[operator]
        return paths

    def write_steps_plot(self, search: SweepCV, summary: Summary, data: SplitDataset) -> Path:
        """Plot the best four settings' predictions for data with one column. Return the path."""
        X, y = np.asarray(data.dataset.X), data.dataset.y[:, 0]
        train = slice(None) if data.splits.out_of_bag else data.splits.pairs[0][0]
        panels = {}
        for setting in sorted(summary.settings[:4], key=lambda setting: setting.index):
            forest = configure(search.estimator, search.cv_results_["params"][setting.index])
            forest.set_params(n_estimators=20, n_jobs=search.n_jobs).fit(X[train], y[train])
            stages = list(forest.staged_predict(X))
            panels[setting.label] = {n_trees: stages[n_trees - 1] for n_trees in (1, 10, 20)}
        sweeps.plot_steps(self._plot_path("steps"), X[:, 0], y, panels)
        return self._plot_path("steps")

    def write_bias_variance(
        self, records: BiasVariance, search: SweepCV, target: str
    ) -> dict[str, Path]:
        """Write the records of `bias_variance` and their plot, and return the paths by name."""
        table = self.folder.write_records(f"{_BIAS_VARIANCE}.csv", records, search.param_grid)
        plot, size = self._plot_path(_BIAS_VARIANCE), bias_variance_size(len(records.by_setting()))
        with saved_panels(plot, size, f"Predicting {target} from a third of the rows") as figure:
            records.plot(figure)
        return {"bias and variance": table, "plot of bias": plot}
