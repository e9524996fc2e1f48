"""report.html: one file that works offline. It has no script, and everything that it shows is escaped."""

import posixpath
from pathlib import Path
from typing import Any

from earwitness.runs.folder import REPORT, Run


def write_report(run: Run, title: str, **sections: Any) -> None:
    """`sections` are the variables of page.html; a missing one is left out."""
    import jinja2

    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = pages.get_template("page.html").render(title=title, run_name=posixpath.basename(run.location), **sections)
    run.write(REPORT, page.encode(errors="replace"))
