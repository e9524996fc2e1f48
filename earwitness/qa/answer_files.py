"""Putting a submission into a run's folder. People correct answers by hand, so none of its files is ever replaced."""

from collections.abc import Mapping

from earwitness.errors import require
from earwitness.qa.submission import ANSWERS, submission_csv
from earwitness.runs import Run


def write_answers(run: Run, answers: Mapping[str, str]) -> None:
    files = {ANSWERS: submission_csv(answers)}
    for name in filter(run.has, files):
        require(
            run.read(name) == files[name],
            f"{run.path(name)} is not what this job would write, so it may have been edited. "
            "Move it away, or choose another --out.",
        )
    for name, content in files.items():
        if not run.has(name):
            run.write(name, content)
