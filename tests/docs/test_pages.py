import re
import runpy

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_what_the_classes_generate():
    script = runpy.run_path(str(ROOT / "docs/write_settings.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run python docs/write_settings.py"
    jobs = {path.stem for path in (ROOT / "jobs").glob("*.py") if path.read_text().startswith("#!")}
    assert {name.split()[0] for name in script["JOBS"]} == jobs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
