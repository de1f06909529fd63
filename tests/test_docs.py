"""The code in the README and the guides runs, and links lead somewhere."""

import re
import shlex
import shutil

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "max_depth"),
        ("docs/tuning.md", "shrinkage"),
        ("docs/deploying.md", "ONNX agrees: True"),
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
