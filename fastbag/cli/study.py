"""`fastbag study`: compare families of ensembles over many table files."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fastbag.cli import hyperparameters
from fastbag.cli.cluster import dask_backend
from fastbag.cli.interruption import reporting_interruption
from fastbag.cli.options import StudyOptions
from fastbag.cli.output_folder import CHECKPOINT, Manifest, OutputFolder, describe_file
from fastbag.cli.printing import Printer, without_nan
from fastbag.cli.validation import Validation, groups_for_search
from fastbag.data.problem import ColumnRoles, read_problem
from fastbag.plots import studies as plots
from fastbag.plots.drawing import saved_figure
from fastbag.studies.families import Family
from fastbag.studies.report import comparison_of
from fastbag.studies.study import Study, check_study, run_study
from fastbag.studies.tables import TASKS, StudyTable
from fastbag.sweep.fingerprint import fingerprint
from fastbag.text import counted

_TABLES = ("results.csv", "errors.csv", "ranks.csv")
_PLOTS = ("ranks", "errors", "curves")


def run(options: StudyOptions) -> None:
    printer, files = Printer(quiet=options.as_json), _name_tables(options.files)
    targets = _by_table(options.target, files, "--target")
    tasks = _by_table(options.task, files, "--task")
    if wrong := set(tasks.values()) - {*TASKS, None}:
        raise ValueError(f'--task takes regression or classification, not "{wrong.pop()}".')
    validation = Validation.parse(options.cv, ColumnRoles(), options.split_copies)
    study = _new_study(options)
    folder, manifest = OutputFolder("study.json", _TABLES, _PLOTS), _manifest(options, files, study)
    digest = fingerprint([manifest["fingerprint"], manifest["data"][0].get("sha256")])
    folder.choose(options.out, f"study-{digest[:8]}", partial(_continues, manifest))

    def read(name: str) -> StudyTable:
        roles = validation.with_group(ColumnRoles(target=targets[name], task=tasks[name]))
        problem = read_problem(options.table_source(files[name]), roles)
        data = validation.split(problem, options.seed, otherwise="folds")
        task = f'{problem.task} of "{problem.target}"'
        printer.line(
            f"{name}: {counted(len(problem.y), 'row')}, {task}, {data.splits.description}."
        )
        data.warn_of_id_columns()
        entry = manifest["data"][list(files).index(name)]
        entry |= {"rows": len(problem.y), "target": problem.target, "task": problem.task}
        groups = groups_for_search(problem, data)
        return StudyTable(problem.X, problem.y, groups, data.dataset, data.splits)

    with dask_backend(options.dask):
        folder.create(manifest)
        study.checkpoint = folder.path / CHECKPOINT
        with reporting_interruption(folder, study.grid, printer):
            run_study(study, {name: partial(read, name) for name in files})

    written = _write_results(folder, study, options.plot_format)
    written["manifest"] = folder.finish(manifest | {"failures": study.failures_}, written.values())
    _print_results(printer, study)
    printer.files(written)
    if options.as_json:
        print(json.dumps(without_nan(_as_json(study, written))))


def _name_tables(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each file without its suffixes, or by its path if that would not be unique."""
    if not any(path.is_file() for path in paths):
        raise FileNotFoundError(f'There is no file "{paths[0]}".')
    paths = list({path.resolve(): path for path in paths}.values())  # A table must count once.
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    counts = Counter(stems)
    return {s if counts[s] == 1 else str(p): p for s, p in zip(stems, paths, strict=True)}


def _by_table(given: Sequence[str] | None, files: dict[str, Path], flag: str) -> dict[str, Any]:
    """Return an option's value for each table. It is given as `VALUE` or as `TABLE=VALUE`."""
    names = {alias: name for name, path in files.items() for alias in (path.name, str(path), name)}
    common, own = [], {}
    for text in given or ():
        table, equals, value = text.partition("=")
        if equals and table in names:
            own[names[table]] = value
        else:
            common.append(text)
    if len(common) > 1:
        unknown = next((text for text in common if "=" in text), common[1])
        raise ValueError(
            f'{flag} takes one value for all tables, or TABLE=VALUE, not also "{unknown}". The '
            f"tables are: {', '.join(files)}."
        )
    return {name: own.get(name, common[0] if common else None) for name in files}


def _new_study(options: StudyOptions) -> Study:
    """Return the study that the options describe. Raise for mistakes that need no data."""
    names = list(dict.fromkeys(name.strip() for name in options.family.split(",")))
    models = [model for name in names for model in Family.built_in(name).estimators.values()]
    grid = hyperparameters.parse_grid(options, models, "1,3,10,30,100", "1,5,12,none")
    hyperparameters.check_values(grid)
    scoring = [name.strip() for name in options.scoring.split(",")] if options.scoring else None
    for name in scoring or ():
        hyperparameters.check_scorer_name(name)
    study = Study(
        names, grid, n_seeds=options.seeds, scoring=scoring, n_jobs=options.jobs,
        verbose=not options.as_json, random_state=options.seed,
    )  # fmt: skip
    check_study(study)
    return study


def _manifest(options: StudyOptions, files: dict[str, Path], study: Study) -> Manifest:
    data: list[dict[str, Any]] = [
        {"table": name, "file": str(path)} for name, path in files.items()
    ]
    for entry, path in zip(data, files.values(), strict=True):
        with suppress(OSError):  # Reading the table will report it.
            entry |= describe_file(path)
    return {
        "fingerprint": fingerprint([options.cv, options.split_copies, options.seed, study.scoring]),
        "families": study.families,
        "grid": study.grid,
        "cv": options.cv or "auto",
        "seeds": list(range(options.seed, options.seed + options.seeds)),
        "data": data,
    }


def _continues(manifest: Manifest, earlier: Manifest) -> bool:
    """Return whether an earlier study had the same splits and scorers, and one of these tables."""
    ours, theirs = ({e.get("sha256") for e in m.get("data", ())} for m in (manifest, earlier))
    return earlier.get("fingerprint") == manifest["fingerprint"] and bool(ours & theirs - {None})


def _write_results(folder: OutputFolder, study: Study, plot_format: str) -> dict[str, Path]:
    """Write the tables and the plots, and return their paths by name."""
    # Without the times, the same study always writes the same bytes.
    results = [{k: v for k, v in r.items() if not k.endswith("_time")} for r in study.results()]
    tables = zip(_TABLES, (results, study.errors(), study.ranks()), strict=True)
    paths = {Path(n).stem: folder.write_records(n, records, study.grid) for n, records in tables}
    comparison = comparison_of(study)
    labels = [comparison.labels[index] for index in comparison.order]
    for name, size, draw in [
        ("ranks", plots.ranks_size(labels), study.plot_ranks),
        ("errors", plots.errors_size(labels, len(study.tasks_)), study.plot_errors),
        ("curves", plots.CURVES_SIZE, study.plot_curves),
    ]:
        path = paths[f"plot of {name}"] = folder.path / f"{name}.{plot_format}"
        with saved_figure(path, size) as axes:
            draw(axes)
    return paths


def _print_results(printer: Printer, study: Study) -> None:
    comparison = comparison_of(study)
    printer.reused_fits(study.n_resumed_, study.n_fits_)
    printer.table(f"Ranks on {counted(len(study.tasks_), 'table')}", comparison.table_columns())
    printer.line()
    for line in comparison.conclusions():
        printer.line(line)
    for name, cause in study.failures_.items():
        printer.line(f"Failed, and left out: {name}. {' '.join(cause.split())}")


def _as_json(study: Study, files: dict[str, Path]) -> dict[str, Any]:
    return {
        "tables": study.tasks_,
        "failures": study.failures_,
        "fits": study.n_fits_,
        "resumed_fits": study.n_resumed_,
        "ranks": study.ranks(),
        "best_default": study.best_default(),
        "friedman_test": study.friedman_test(),
        "files": {name: str(path) for name, path in files.items()},
    }
