"""The files that `fastbag explain` writes: a table and a plot of each of its three results."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli.importances import save_importance_plot
from fastbag.cli.options import ExplainOptions
from fastbag.cli.output_folder import Manifest, OutputFolder, describe_file
from fastbag.data.columns.column import TEXT
from fastbag.data.columns.normalisation import text_form
from fastbag.data.outputs import Outputs
from fastbag.explain.importance_result import COLUMNS_SHOWN, Importance
from fastbag.explain.partial_dependence import PartialDependence
from fastbag.kernels.layout import F64
from fastbag.model.fitted import FittedModel
from fastbag.plots.drawing import saved_figure, saved_panels
from fastbag.plots.importance import importance_size
from fastbag.plots.shap_summary import plot_shap_summary
from fastbag.text import format_values

_NAMES = _IMPORTANCE, _SHAP, _DEPENDENCE = "importance", "shap", "partial-dependence"
_PANELS_PER_ROW, _PANEL = 3, (4.2, 3.4)


def explained_subject(outputs: Outputs, explained: dict[int, str]) -> str:
    """Return a phrase such as "probability of yes", for the result of `Outputs.explained`."""
    if len(explained) == 1:
        return outputs.describe_value(*explained.values())
    return "probabilities of the classes" if outputs.classes else "predictions of the outputs"


def _model_of(manifest: Manifest) -> Any:
    return manifest["model"].get("file") if isinstance(manifest["model"], dict) else None


class ExplanationFiles:
    """The output folder. Creating this refuses one that holds anything but an explanation."""

    def __init__(self, options: ExplainOptions) -> None:
        self._options, model = options, str(options.model)
        self._folder = OutputFolder("explanation.json", [f"{name}.csv" for name in _NAMES], _NAMES)
        self._folder.choose(
            options.out,
            f"{options.model.stem}-explanation",
            lambda manifest: (
                "model" in manifest and (bool(options.out) or _model_of(manifest) == model)
            ),
        )

    def write(
        self,
        model: FittedModel,
        importance: Importance | None,
        explained: dict[int, str],
        X: F64,
        shap: F64,
        curves: list[PartialDependence],
    ) -> dict[str, Path]:
        """Replace any earlier explanation, and return the paths. `shap` is for the rows of X."""
        options, folder, outputs = self._options, self._folder, model.outputs
        manifest: Manifest = {"model": describe_file(options.model), "seed": options.seed}
        manifest["data"] = describe_file(options.file)
        folder.create(manifest)
        suffixes = [f"_{name}" if name else "" for name in explained.values()]
        files = {} if importance is None else self._write_importance(importance, outputs)
        files |= self._write_shap(model, X, shap, suffixes, explained_subject(outputs, explained))
        if curves:
            files |= self._write_curves(
                curves, suffixes, "proba" if outputs.classes else "prediction"
            )
        folder.remove_all_but(files.values())
        return files | {"manifest": folder.finish(manifest, files.values())}

    def _plot_path(self, name: str) -> Path:
        return self._folder.path / f"{name}.{self._options.plot_format}"

    def _write_importance(self, importance: Importance, outputs: Outputs) -> dict[str, Path]:
        keys = "column", "importance", "standard_error"
        ranked = importance.top(len(importance.mean))
        records = [dict(zip(keys, row, strict=True)) for row in zip(*ranked, strict=True)]
        plot = self._plot_path(_IMPORTANCE)
        save_importance_plot(importance, ", ".join(outputs.names), plot)
        table = self._folder.write_records(f"{_IMPORTANCE}.csv", records, ())
        return {"importances": table, "importance plot": plot}

    def _write_shap(
        self, model: FittedModel, X: F64, shap: F64, suffixes: list[str], subject: str
    ) -> dict[str, Path]:
        names, sizes = model.schema.column_names(), np.abs(shap).mean(axis=0)
        order = np.argsort(-sizes.mean(axis=1), kind="stable")
        keys = ["column", *(f"mean_absolute_shap{suffix}" for suffix in suffixes)]
        records = [dict(zip(keys, [names[k], *sizes[k]], strict=True)) for k in order]
        shown = order[:COLUMNS_SHOWN]
        columns = [model.schema.column(position) for position in shown]
        cells = np.where([c.kind == TEXT and not c.ordered for c in columns], np.nan, X[:, shown])
        plot = self._plot_path(_SHAP)
        with saved_figure(plot, importance_size(len(shown) + 2)) as axes:
            plot_shap_summary(axes, [names[k] for k in shown], shap[:, shown], cells, subject)
        table = self._folder.write_records(f"{_SHAP}.csv", records, ())
        return {"SHAP summary": table, "SHAP plot": plot}

    def _write_curves(
        self, curves: list[PartialDependence], suffixes: list[str], heading: str
    ) -> dict[str, Path]:
        keys, records = ["column", "value", *(heading + suffix for suffix in suffixes)], []
        for curve in curves:
            is_number = curve.values.dtype.kind == "f"
            values = map(text_form, curve.values) if is_number else format_values(curve.values)
            for value, means in zip(values, curve.mean.reshape(len(curve.mean), -1), strict=True):
                records.append(dict(zip(keys, [*curve.columns, value, *means], strict=True)))
        n_rows = math.ceil(len(curves) / _PANELS_PER_ROW)
        n_columns = min(len(curves), _PANELS_PER_ROW)
        plot, size = self._plot_path(_DEPENDENCE), (_PANEL[0] * n_columns, _PANEL[1] * n_rows)
        with saved_panels(plot, size, "Partial dependence") as figure:
            first: Any = None  # The panels share its scale, so that their effects can be compared.
            for number, curve in enumerate(curves):
                axes = curve.plot(figure.add_subplot(n_rows, n_columns, number + 1, sharey=first))
                if number % n_columns:
                    axes.set_ylabel("")
                if number and axes.get_legend():
                    axes.get_legend().remove()
                first = first or axes
        table = self._folder.write_records(f"{_DEPENDENCE}.csv", records, ())
        return {"partial dependence": table, "dependence plot": plot}
