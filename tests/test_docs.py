"""The code in the README and the guides runs, and links lead somewhere."""

import inspect
import re
import shlex
import shutil

import pytest
from sklearn import ensemble
from sklearn.model_selection import GridSearchCV

import fastbag
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "max_depth"),
        ("docs/tuning.md", "shrinkage"),
        ("docs/deploying.md", "ONNX agrees: True\nTreelite agrees: True"),
        ("docs/rare-classes.md", "AUC out of bag 0.9"),
        ("docs/tutorial.md", "alcohol\n"),
    ],
)
def test_the_code_runs(cli, capsys, page, printed):
    namespace, output = {}, ""
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
            output += capsys.readouterr().out
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "cp":
                shutil.copy(ROOT / arguments[0], arguments[1])
            elif program == "fastbag":
                status, _, err = cli(*arguments)
                assert status == 0, err
            else:  # These install packages, and one of them runs this test.
                assert program in ("scripts/demo", "scripts/test", "pip")
    assert printed in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", [name for name in fastbag.__all__ if name != "load"])
def test_help_names_and_describes_all_that_fastbag_adds(name):
    kind = getattr(fastbag, name)
    twin = getattr(ensemble, name.replace("AutoForest", "RandomForest"), GridSearchCV)
    settings = {"bootstrap": True, "oob_score": True, "n_estimators": 50}
    fitted = twin(ensemble.BaggingClassifier(), {}) if twin is GridSearchCV else twin(**settings)
    fitted.fit([[number] for number in range(40)], [0, 1] * 20)
    public = {member for member in dir(kind) if not member.startswith("_")}
    added = public - {*dir(twin), *dir(fitted), "feature_names_in_"}
    added |= inspect.signature(kind).parameters.keys() - inspect.signature(twin).parameters.keys()
    assert len(added) > 5
    assert added - set(re.findall(r"\w+", kind.__doc__)) == set()
    described = [found for member in public if hasattr(found := getattr(kind, member), "__get__")]
    assert [found for found in described if not inspect.getdoc(found)] == []
