import re

import pytest

from pytest_foldbench.core import input_limits

from pages import run_examples
from support import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))
WITH_EXAMPLES = [page for page in PAGES if re.search("```(console|pycon|yaml)", page.read_text())]


@pytest.mark.integration
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run_as_printed(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_documented_limits_match_the_constants():
    text = (ROOT / "docs" / "limits.md").read_text()
    for name, value in vars(input_limits).items():
        if name.endswith("_BYTES"):
            assert (f" {value >> 30} GiB" if value >> 30 else f" {value >> 20} MiB") in text
        elif name.isupper():
            assert f" {value:,} " in text
