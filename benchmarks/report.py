"""Run the benchmarks, and rewrite the figures in docs/performance.md and their chart.

python -m benchmarks.report --peers --tables DIR     # Arguments go to pytest.
python -m benchmarks.report RUN.json...              # Use earlier --benchmark-json runs.
"""

import json
import subprocess
import sys
from collections import defaultdict
from importlib import metadata
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.libraries import AT_DEFAULTS, LIBRARIES, PEERS
from benchmarks.options import OPTIONS
from benchmarks.test_explaining import EXPLAINED
from benchmarks.test_reading import AWKWARD
from benchmarks.test_sweeps import RACED_TABLES, SCORERS
from benchmarks.workloads import DEFAULTS_TABLES, PREDICTED, SERIAL_TABLES, WORKLOADS

ROOT = Path(__file__).parent.parent
BEGIN, END = "<!-- figures: written by a benchmark -->", "<!-- end of figures -->"

COMPARISONS = [
    *(f"fit {name}" for name, workload in WORKLOADS.items() if workload.headline),
    *(f"predict {name}" for name in PREDICTED),
    *(f"predict_proba {name}" for name, workload in PREDICTED.items() if workload.classifies),
]
KINDS = [f"fit {name}" for name, workload in WORKLOADS.items() if not workload.headline]


def read_runs(paths):
    """Return each work's median seconds and notes, by library, and the machine."""
    works = defaultdict(dict)
    for run in (json.loads(Path(path).read_text()) for path in paths):
        for entry in run["benchmarks"]:
            notes = entry["extra_info"]
            works[entry["group"]][notes["library"]] = {"seconds": entry["stats"]["median"], **notes}
    return works, run["machine_info"]


def duration(seconds):
    unit, size = next(pair for pair in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= pair[1])
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def timing(result):
    error = f" ({result['error']:.4g})" if "error" in result else ""
    return duration(result["seconds"]) + error


def best_score(result):
    names = {"r2": "R²", "auc": "AUC"}
    return "".join(f" ({name} {result[key]:.3f})" for key, name in names.items() if key in result)


def speedup(results, library):
    return results[library]["seconds"] / results["fastbag"]["seconds"]


def ratio_text(ratio):
    return f"{ratio:,.{1 if ratio >= 1 else 2}f}×"


def table_name(name):
    return WORKLOADS[name].title.partition(",")[0]


def title(work):
    verb, name = work.split()
    words = "Probabilities" if verb == "predict_proba" else verb.capitalize()
    return f"{words}: {(WORKLOADS if verb == 'fit' else PREDICTED)[name].title}"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else "Not run."


def ratio_rows(works):
    for work in COMPARISONS + KINDS:
        if "scikit-learn" in (results := works[work]):
            peers = [library for library in PEERS if library in results]
            peer = min(peers, key=lambda library: results[library]["seconds"], default=None)
            against_peer = f"{speedup(results, peer):.1f}×" if peer else ""
            yield [
                title(work),
                f"{speedup(results, 'scikit-learn'):.1f}×",
                against_peer,
                peer or "",
            ]


def time_rows(works, names, libraries):
    for work in names:
        if results := works[work]:
            yield [title(work), *(timing(results[k]) if k in results else "" for k in libraries)]


def cost_rows(works):
    for name, workload in WORKLOADS.items():
        if ours := works[f"fit {name}"].get("fastbag"):
            visit = 2e9 * ours["seconds"] / ours["visits"]
            yield [workload.title, f"{visit:.1f}", f"{ours['node_bytes']:.1f}"]


def option_rows(works):
    for verb, (name, workload) in product(("fit", "predict"), OPTIONS.items()):
        if results := works[f"{verb} {name}"]:
            words = f"{verb.capitalize()} {workload.trees} trees. {workload.title}"
            theirs = results.get("scikit-learn")
            against = [timing(theirs), f"{speedup(results, 'scikit-learn'):.1f}×"] if theirs else []
            yield [words, timing(results["fastbag"]), *(against or ["", ""])]


def pair_rows(works):
    for work, words in [
        ("predict one row", "Predict one row, 100 trees, `n_jobs=1`"),
        ("predict one record", "One record with two text columns, one of 500,000 levels"),
        ("predict one frame", "The same as a pandas frame"),
        ("sweep wine", "Sweep of 70 candidates, red wine"),
        ("sweep california", "Sweep of 70 candidates, California housing"),
        ("sweep realistic", "Sweep of 450 candidates by AUC, mammographic masses"),
        ("quantiles", "Fit 40 trees and predict 3 quantiles, 20,000 rows"),
        ("reading", "Read `flights.csv.gz`, inferring types from all rows"),
        ("reading floats", "Read a CSV file of 400,000 × 16 floats"),
        ("predicting floats", "`fastbag predict` on that file, beside only reading it"),
        ("importance", "Permutation importance, 40 trees, 7,358 rows for each"),
        *(
            (f"shap {name}", f"SHAP of 256 rows, one thread: {table_name(name)}, {trees} trees")
            for name, trees in EXPLAINED.items()
        ),
    ]:
        for other in works[work].keys() - {"fastbag"}:
            results = works[work]
            cells = [timing(results[k]) + best_score(results[k]) for k in ("fastbag", other)]
            yield [words, cells[0], f"{other} {cells[1]}", ratio_text(speedup(results, other))]


def race_rows(works):
    for name in RACED_TABLES:
        if raced := works[f"race {name}"].get("fastbag"):
            seconds = raced["full_seconds"], raced["seconds"]
            ratio = ratio_text(seconds[0] / seconds[1])
            yield [table_name(name), *map(duration, seconds), ratio, f"{raced['gap']:.1f}"]


def serial_rows(works):
    for name in SERIAL_TABLES:
        results = [works[f"serial {task} {name}"] for task in ("fit", "predict", "sweep", "tune")]
        if all(results):
            shares = [result["fastbag"]["share"] for result in results]
            projected = 1 / (shares[0] + (1 - shares[0]) / 16)
            yield [table_name(name), *(f"{share:.1%}" for share in shares), f"{projected:.0f}×"]


def scale_rows(works):
    def ours(work, key="seconds"):
        return works[work]["fastbag"][key]

    def ratio(first, second):
        return f"{ours(first) / ours(second):.2f}×"

    def pickled():
        sizes = [works["fit full"][name]["pickle_bytes"] for name in ("fastbag", "scikit-learn")]
        return f"{sizes[0] / sizes[1]:.2f}×"

    def with_intervals():
        sizes = [ours(f"model file {word} intervals", "megabytes") for word in ("with", "without")]
        return f"{sizes[0]:.1f} MB, and {sizes[1]:.1f} MB without them"

    def awkward():
        columns = [work for work in works if work.startswith("column")] or ["column"]
        return f"{max(ours(work, 'against_random') for work in columns):.1f}×"

    figures = {
        "One row's interval, 100 trees": lambda: duration(ours("one interval")),
        "Two threads against one, 20 full trees": lambda: ratio("threads 1", "threads 2"),
        "Time of 1,000,000 rows over 100,000, depth 12": lambda: ratio(
            "rows 1000000 depth 12", "rows 100000 depth 12"
        ),
        "The same at full depth": lambda: ratio(
            "rows 1000000 depth None", "rows 100000 depth None"
        ),
        "Peak memory over the size of X, 1,000,000 × 20, depth 12": lambda: (
            f"{ours('memory 1000000', 'times_x'):.1f}×"
        ),
        "10,000,000 × 20, 10 trees of depth 12": lambda: (
            f"{duration(ours('memory 10000000'))}, {ours('memory 10000000', 'times_x'):.1f}× X"
        ),
        "Working memory of a thread, measured with 16 threads on 3,000,000 rows": lambda: (
            f"{ours('memory threads', 'each'):.0f} bytes a row"
        ),
        "10,000 classes on 30,000 rows, 100 trees": lambda: (
            f"{duration(ours('memory classes'))}, {ours('memory classes', 'peak') / 1e9:.2f} GB"
        ),
        "Sparse 100,000 × 100,000 at 0.05%, 10 full trees with √features": lambda: (
            f"{duration(ours('memory sparse'))}, {ours('memory sparse', 'peak') / 1e9:.2f} GB"
        ),
        "Pickle of 20 full trees over scikit-learn's": pickled,
        "Model file with intervals, 100 full trees on 22,000 rows": with_intervals,
        "Sweep of every count to 200 over five counts, red wine": lambda: ratio(
            "sweep wine every count", "sweep wine"
        ),
        "The same on California housing": lambda: ratio(
            "sweep california every count", "sweep california"
        ),
        "400 candidates by the slowest of AUC, F1 and their kin, over accuracy": lambda: (
            f"{max(ours(f'scorer {name}') for name in SCORERS) / ours('scorer accuracy'):.2f}×"
        ),
        "Those candidates by accuracy with a class of one row, over without it": lambda: ratio(
            "accuracy a class of one row", "accuracy two classes"
        ),
        "Peak memory of `fastbag predict`, at most, on the awkward files": lambda: (
            f"{max(ours(f'capped {name}', 'megabytes') for name in AWKWARD)} MB"
        ),
        "Slowest awkward column over a random one": awkward,
    }
    for words, figure in figures.items():
        try:
            yield [words, figure()]
        except KeyError:  # That benchmark was not run.
            continue


def draw_chart(works, path):
    shown = [work for work in COMPARISONS if "scikit-learn" in works[work] and "proba" not in work]
    figure = Figure((8.5, 1.2 + 0.24 * len(shown)), dpi=110, layout="constrained")
    axes = figure.subplots()
    for library, marker in zip(["fastbag", *PEERS], "osD^Pv<>", strict=True):
        ran = [(row, works[work]) for row, work in enumerate(shown) if library in works[work]]
        ratios = [found["scikit-learn"]["seconds"] / found[library]["seconds"] for _, found in ran]
        size = 70 if library == "fastbag" else 28
        axes.scatter(ratios, [row for row, _ in ran], size, marker=marker, label=library, zorder=3)
    axes.axvline(1, color="0.4", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed relative to scikit-learn (further right is faster)")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(shown)), map(title, shown))
    axes.invert_yaxis()
    axes.grid(color="0.92")
    figure.legend(
        loc="outside upper right", ncols=4, frameon=False, handletextpad=0, columnspacing=0.8
    )
    figure.savefig(path)


def write_figures(works, machine):
    used = [
        name
        for name in [*LIBRARIES, "quantile-forest", "shap"]
        if any(name in r for r in works.values())
    ]
    installed = {
        found.name.lower().replace("_", "-").removesuffix("-cpu"): found.version
        for found in metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed.get(name)}" for name in [*used, "numba", "numpy"])
    tables, defaults = [f"fit {name}" for name in DEFAULTS_TABLES], ["fastbag", *AT_DEFAULTS]
    libraries = [name for name in LIBRARIES if name in used]
    return "\n\n".join(
        [
            f"Measured on {machine['cpu']['brand_raw']} ({machine['cpu']['count']} cores, "
            f"{machine['system']}), Python {machine['python_version']}, {versions}.",
            "![Speed relative to scikit-learn](images/speed.png)",
            "### Ratios",
            table(
                ["Work", "Against scikit-learn", "Against the fastest peer", "Peer"],
                [*ratio_rows(works)],
            ),
            "### Times, with the test error in brackets",
            table(["Work", *libraries], [*time_rows(works, COMPARISONS + KINDS, libraries)]),
            "### Peers at their own defaults",
            table(["Work", *defaults], [*time_rows(works, tables, defaults)]),
            "### Cost of a fit and size of its file",
            table(["Forest", "ns a visit", "Bytes a node"], [*cost_rows(works)]),
            "### Options and sparse data",
            table(["Work", *libraries[:2], "Ratio"], [*option_rows(works)]),
            "### Sweeps, single rows and explanations",
            table(["Work", "fastbag", "Other", "Ratio"], [*pair_rows(works)]),
            "### Races of 40 settings",
            table(
                ["Table", "Full sweep", "Race", "Ratio", "Winner's gap, in standard errors"],
                [*race_rows(works)],
            ),
            "### Serial share",
            table(
                ["Table", "Fit", "Predict", "Sweep", "AutoForest", "*Projected* fit on 16 cores"],
                [*serial_rows(works)],
            ),
            "### Scale and memory",
            table(["Measure", "Figure"], [*scale_rows(works)]),
        ]
    )


def rewrite_figures(page, figures):
    before, rest = page.read_text("utf-8").split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{figures}\n\n{END}{rest.split(END)[1]}", "utf-8")


def main(arguments):
    if not arguments or not arguments[0].endswith(".json"):
        run = ROOT / ".benchmarks" / "latest.json"
        run.parent.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "pytest", ROOT / "benchmarks", f"--benchmark-json={run}"]
        subprocess.run([*command, *arguments], check=True)
        arguments = [run]
    works, machine = read_runs(arguments)
    rewrite_figures(ROOT / "docs" / "performance.md", write_figures(works, machine))
    draw_chart(works, ROOT / "docs" / "images" / "speed.png")


if __name__ == "__main__":
    main(sys.argv[1:])
