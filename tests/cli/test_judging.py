"""`fastbag score`, `explain` and `info`, and the options for thresholds and explained classes."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbag
from tests.helpers import ROOT


def patients(n_rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 90, n_rows),
            "stroke": "",
            "bmi": random.normal(27, 4, n_rows).round(1),
            "=work": random.choice(["farm", "[red]office", "=none"], n_rows),
        }
    )
    is_ill = random.random(n_rows) < 0.4 * ((frame.age - 20) / 70) ** 4
    return frame.assign(stroke=np.where(is_ill, "yes", "no"))


@pytest.fixture
def run(cli):
    """Write old and new patients, and return a function that runs a command that must succeed."""
    patients(1500, 0).to_csv("old.csv", index=False)
    patients(1200, 1).to_csv("new.csv", index=False)

    def succeed(line):
        status, out, err = cli(*line.split())
        assert status == 0, err
        return out

    return succeed


def saved(target="stroke", **params):
    frame = patients(1500, 0)
    kind = fastbag.RandomForestClassifier if target != "bmi" else fastbag.RandomForestRegressor
    model = kind(30, min_samples_leaf=20, oob_score=True, random_state=0, **params)
    model.fit(frame.drop(columns=target), frame[target]).save("model")
    return model


@pytest.mark.parametrize(
    "command", ["fit", "fit --cv 3", "tune", "tune --cv 3", "fit --set bootstrap=false"]
)
def test_a_chosen_threshold_is_stored_printed_and_borne_out(run, command):
    out = run(f"{command} old.csv --target stroke --threshold f1 --trees 50 --save model")
    model = fastbag.load("model")
    assert f'"yes" from a probability of {model.threshold_:.4g}, which is best by f1' in out
    report = json.loads(run("score model new.csv --json"))
    assert f"recall {report['claimed']['recall']:.3f}" in out
    assert report["threshold"] == model.threshold_
    assert report["metrics"]["f1"] > 0.15
    assert not report["worse_than_claimed"]


def test_a_model_that_flags_nobody_says_so_and_takes_a_threshold_later(run):
    out = run("fit old.csv --target stroke --set min_samples_leaf=100 --save model")
    assert 'seldom predicts "yes"' in out
    assert 'finds no row of the class "yes"' in run("score model new.csv")
    found = pd.read_csv(io.StringIO(run("predict model new.csv --proba --threshold 0.1")))
    assert_array_equal(found.prediction == "yes", found.proba_yes >= 0.1)
    report = json.loads(run("score model new.csv --threshold 0.1 --json"))
    assert np.sum(report["confusion_matrix"], axis=0)[1] == (found.prediction == "yes").sum() > 0
    run("export model -o model.onnx --threshold 0.1")
    new = pd.read_csv("new.csv")
    inputs = {name: new[[name]].to_numpy(float) for name in ("age", "bmi")}
    inputs["=work"] = new[["=work"]].to_numpy(object)
    labels = onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0]
    assert_array_equal(labels, found.prediction)


@pytest.mark.parametrize("target", ["stroke", "bmi", "=work"])
def test_score_gives_what_evaluate_gives(run, target):
    model, new = saved(target), patients(1200, 1)
    expected = model.evaluate(new, new[target], groups=new.age)
    found = json.loads(run("score model new.csv --json --group age --plot report.svg"))
    for key in "metrics", "standard_errors", "baseline", "claimed":
        assert found[key] == pytest.approx(getattr(expected, key))
    assert Path("report.svg").stat().st_size > 1000
    out = run("score model new.csv")
    assert all(words in out for words in ("claimed at fit", "baseline", f'target "{target}"'))


@pytest.mark.parametrize("target", ["stroke", "bmi"])
def test_score_reads_files_as_people_save_them(run, target):
    saved(target)
    new = patients(1200, 1)
    expected = json.loads(run("score model new.csv --json"))["metrics"]
    shouted = new.assign(stroke=new.stroke.str.upper()).rename(columns=str.title)
    shouted.iloc[:, ::-1].to_csv("excel.csv", sep=";", decimal=",", encoding="utf-16")
    pd.concat([new, new[:7].assign(**{target: None})]).to_parquet("gaps.parquet")
    new[[*new.drop(columns=target), target]].to_csv("bare.csv", header=False, index=False)
    new.rename(columns={target: "truth"}).to_csv("renamed.tsv", sep="\t", index=False)
    for file in "excel.csv", "gaps.parquet", "bare.csv", "renamed.tsv --target truth":
        assert json.loads(run(f"score model {file} --json"))["metrics"] == pytest.approx(expected)
    assert "Dropped 7 rows with a missing target" in run("score model gaps.parquet")


@pytest.mark.parametrize("labels", [[False, True], [0, 1], [1.0, 2.0], ["0", "1"]])
def test_score_matches_labels_of_any_type_for_a_model_of_an_array(run, labels):
    X = np.random.default_rng(0).random((300, 2))
    y = np.array(labels)[1 * (X[:, 0] > 0.5)]
    fastbag.RandomForestClassifier(5).fit(X[:200], y[:200]).save("model")
    pd.DataFrame(X[200:], columns=["a", "b"]).assign(y=y[200:]).to_csv("rows.csv", index=False)
    assert json.loads(run("score model rows.csv --json"))["metrics"]["accuracy"] > 0.9


def test_score_names_drift_and_checks_the_claims_of_a_sweep(run):
    new = patients(1200, 1)
    for frame, name in (patients(1500, 0), "old.csv"), (new, "new.csv"):
        frame.assign(cost=frame.age * 3 + frame.bmi).to_csv(name, index=False)
    run("sweep old.csv --depths 6 --trees 40 --save model --intervals")
    same = json.loads(run("score model new.csv --json --interval 0.8"))
    assert (same["worse_than_claimed"], same["claimed_on"]) == (False, "5 shuffled folds")
    assert same["interval"]["coverage"] == pytest.approx(0.8, abs=0.06)
    new = new.assign(age=new.age + 30, **{"=work": "sea"})
    new.assign(cost=new.age * 3 + new.bmi).to_csv("new.csv", index=False)
    out = run("score model new.csv")
    assert "clearly worse" in out
    assert '"age" is outside its training range, 20 to 89' in out
    assert '"=work" has new levels in 100% of the rows, such as "sea"' in out


def test_explanations_of_two_classes_are_for_the_positive_one(run):
    model, new = saved(), patients(1200, 1)
    found = pd.read_csv(io.StringIO(run("predict model new.csv --explain --proba")))
    names = ["baseline_yes", *(f"contribution_{name}_yes" for name in model.feature_names_in_)]
    assert list(found)[3:] == names
    assert_allclose(found[names].sum(axis=1), found.proba_yes, atol=1e-12)
    assert np.corrcoef(found.contribution_age_yes, new.age)[0, 1] > 0.7
    other = pd.read_csv(io.StringIO(run("predict model new.csv --explain --class No")))
    assert_allclose(other.contribution_age_no, -found.contribution_age_yes)


def test_class_chooses_among_more_classes(run):
    expected = saved("=work").shap_values(patients(1200, 1))
    found = pd.read_csv(io.StringIO(run("predict model new.csv --explain --class farm")))
    assert_allclose(found.contribution_age_farm, expected[:, 0, 2])
    run("explain model new.csv --class farm --out one --rows 100")
    assert list(pd.read_csv("one/partial-dependence.csv")) == ["column", "value", "proba_farm"]
    run("explain model new.csv --out all --rows 100")
    assert pd.read_csv("all/shap.csv").shape == (3, 4)


def test_each_output_of_a_classifier_names_the_class_that_it_explains(run):
    old = patients(1500, 0)
    model = fastbag.RandomForestClassifier(5).fit(old[["age", "bmi"]], old[["stroke", "=work"]])
    model.save("model")
    found = pd.read_csv(io.StringIO(run("predict model new.csv --explain")))
    stroke, work = model.predict_proba(patients(1200, 1))
    assert_allclose(found.filter(like="_yes_0").sum(axis=1), stroke[:, 1], atol=1e-12)
    assert_allclose(found.filter(regex="(baseline|age|bmi)_1").sum(axis=1), work.max(axis=1))
    assert found.explained_class_1.equals(found.prediction_1)
    assert json.loads(run("score model new.csv --json"))["metrics"]["accuracy"] > 0.2


@pytest.mark.usefixtures("terminal")
def test_long_work_shows_progress_on_a_terminal(run, cli, capsys):
    model, new = saved(), patients(1200, 1)
    assert "1200/1200" in cli("score", "model", "new.csv")[2]
    assert "3000/3000" in cli("explain", "model", "new.csv")[2]
    model.set_params(verbose=1).permutation_importance(new, new.stroke)
    assert "1200/1200" in capsys.readouterr().err


def test_explain_writes_what_the_methods_give(run):
    model, new = saved(), patients(1000, 1)
    new.to_csv("new.csv", index=False)
    out = run("explain model new.csv --out folder --together rest=bmi,=work --top 2")
    groups = {"rest": ["bmi", "=work"]}
    expected = model.permutation_importance(new, new.stroke, column_groups=groups)
    found = pd.read_csv("folder/importance.csv")
    assert found.column.tolist() == expected.names == ["age", "rest"]
    assert_allclose(found[["importance", "standard_error"]].T, expected)
    sizes = pd.read_csv("folder/shap.csv", index_col=0).mean_absolute_shap_yes
    assert_allclose(sizes[["age", "bmi", "'=work"]], np.abs(model.shap_values(new)[..., 1]).mean(0))
    curves = pd.read_csv("folder/partial-dependence.csv")
    assert curves.column.nunique() == 2
    assert_allclose(
        curves.proba_yes[curves.column == "age"], model.partial_dependence(new, "age").mean
    )
    assert all(Path(path).exists() for path in out.split() if path.startswith("folder/"))
    assert len(list(Path("folder").glob("*.png"))) == 3


def test_explain_scores_training_rows_out_of_bag_and_needs_no_target(run):
    model, old = saved(), patients(1500, 0)
    assert "measured out of bag" in run("explain model old.csv --out folder --rows 200")
    expected = model.oob_permutation_importance(old, old.stroke).top(3)[1]
    assert_allclose(pd.read_csv("folder/importance.csv").importance, expected)
    Path("folder/mine.txt").write_text("kept")
    old.drop(columns="stroke").to_csv("unlabelled.csv", index=False)
    out = run("explain model unlabelled.csv --out folder --rows 200 --plot-format svg")
    assert all(words in out for words in ("no importances", "sample of 200"))
    names = {"shap.csv", "shap.svg", "partial-dependence.csv", "partial-dependence.svg"}
    assert {path.name for path in Path("folder").iterdir()} == names | {
        "explanation.json",
        "mine.txt",
    }


def test_info_shows_the_task_the_columns_the_settings_and_the_claims(run):
    patients(1500, 0).to_csv("old.csv", index=False, sep=";", decimal=",")
    run("fit old.csv --target stroke --threshold 0.2 --trees 25 --save model")
    out, info = run("info model"), json.loads(run("info model --json"))
    shown = [
        f"RandomForestClassifier, written by fastbag {fastbag.__version__}",
        'classification of "stroke", fitted on 1,500 rows',
        *("decimal comma", "20 to 89", "[red]office", "25 trees", "threshold=0.2", "roc_auc"),
    ]
    assert [words for words in shown if words not in out] == []
    assert info["bytes"] == Path("model").stat().st_size
    assert info["claimed"] == json.loads(run("score model new.csv --json"))["claimed"]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "samples").glob("*.fastbag")), ids=lambda path: path.stem
)
def test_info_describes_every_stored_sample(cli, path):
    model, (status, out, err) = fastbag.load(path), cli("info", path)
    assert (status, err) == (0, "")
    assert out.startswith(type(model).__name__)
    assert len(json.loads(cli("info", path, "--json")[1])["columns"]) == model.n_features_in_


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit old.csv --target bmi --threshold 0.2 --save other", "two classes"),
        ("tune old.csv --target stroke --threshold roc_auc --save other", "scorer of labels"),
        ("fit old.csv --target stroke --threshold 20 --save other", "[0.0, 1.0]"),
        ("sweep old.csv --target stroke --grid threshold=f1", "takes numbers"),
        ("predict model new.csv --threshold 2", "from 0 to 1"),
        ("predict model new.csv --explain --class maybe", 'The classes are "no", "yes"'),
        ("predict model new.csv --class yes", "needs --explain"),
        ("score model unlabelled.csv", 'No column "stroke"'),
        ("score model new.csv --target age", "is an input of the model"),
        ("score model coded.csv", "not among the model's classes"),
        ("score model new.csv --interval 0.9", "--intervals"),
        ("score model new.csv --plot new.csv", ".png, .pdf or .svg"),
        ("explain model new.csv --together age,bmi", "NAME=A,B"),
        ("explain model new.csv --together size=agee", 'Did you mean "age"'),
        ("explain model new.csv --out .", "already holds a shap.csv"),
        ("info new.csv", "not a fastbag model"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(run, cli, line, message):
    saved()
    patients(50, 1).drop(columns="stroke").to_csv("unlabelled.csv", index=False)
    patients(50, 1).assign(stroke=[0, 1] * 25).to_csv("coded.csv", index=False)
    Path("shap.csv").write_text("mine")
    status, _, err = cli(*line.split())
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
