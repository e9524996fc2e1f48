"""Putting a submission into a run's folder. People correct answers by hand, so none of its files is ever replaced."""

from collections.abc import Mapping

from earwitness.errors import require
from earwitness.qa import format_1
from earwitness.qa.submission import ANSWERS, submission_files
from earwitness.runs.folder import Run


def write_answers(run: Run, answers: Mapping[str, str]) -> None:
    files, earlier = submission_files(answers), {ANSWERS: format_1.answers_csv(answers)}
    if (run.summary or {}).get("format") == 1:
        files = {ANSWERS: files[ANSWERS]}  # It wrote no zip, so any zip there is the user's.
    for name in filter(run.has, files):
        require(
            run.read(name) in (files[name], earlier.get(name)),
            f"{run.path(name)} is not what this job would write, so it may have been edited. "
            "Move it away, or choose another --out.",
        )
    for name, content in files.items():
        if not run.has(name):
            run.write(name, content)
