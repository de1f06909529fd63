"""The manual's examples run and print what it shows, and its links lead somewhere."""

import inspect
import re
import shlex
import shutil

import pytest
from matplotlib import pyplot
from sklearn import ensemble
from sklearn.model_selection import GridSearchCV

import fastbag
from tests.helpers import ROOT

README, DOCS = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *DOCS]
# These describe the implementation or report measurements, and have no examples of use.
WITHOUT_EXAMPLES = {
    "CHANGELOG.md",
    "architecture.md",
    "splitters.md",
    "growers.md",
    "performance.md",
    "growth.md",
}

# A block of code. A block of text directly below it is what it prints.
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)

# What a page must print, where it does not show its output.
PRINTED = {
    "README.md": "max_depth",
    "tuning.md": "shrinkage",
    "deploying.md": "ONNX agrees: True\nTreelite agrees: True",
}


@pytest.fixture
def close_figures():
    yield
    pyplot.close("all")


def run_commands(code, cli):
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "cp":
            shutil.copy(ROOT / arguments[0], arguments[1])
        elif program == "fastbag":
            status, _, err = cli(*arguments)
            assert status == 0, err
        else:  # These install packages, and one of them runs this test.
            assert program in ("scripts/demo", "scripts/test", "pip")


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in WITHOUT_EXAMPLES],
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_the_page_shows(cli, capsys, page):
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    assert examples
    namespace, output = {}, ""
    for language, code, shown in examples:
        if language == "sh":
            run_commands(code, cli)
        elif "dask.distributed" in code:  # It needs the reader's cluster.
            compile(code, page.name, "exec")
        else:
            exec(code, namespace)
            printed = capsys.readouterr().out
            if shown:
                assert printed == shown
            output += printed
    assert PRINTED.get(page.name, "") in output


def test_readme_lists_every_page():
    table = README.read_text("utf-8").partition("## Documentation")[2]
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in table] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "name", [name for name in fastbag.__all__ if name not in ("load", "bias_variance", "Study")]
)
def test_help_names_and_describes_all_that_fastbag_adds(name):
    kind = getattr(fastbag, name)
    twin = getattr(
        ensemble, re.sub("AutoForest|BaggedBoosting", "RandomForest", name), GridSearchCV
    )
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
