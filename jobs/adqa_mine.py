#!/usr/bin/env python
"""Find the questions that a model gets wrong or answers without listening, and draw a training set."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from earwitness.data.uploads import as_submitted
from earwitness.errors import require
from earwitness.qa.contrast import Mining
from earwitness.qa.mining import COPIES, DIAGNOSTICS, RESERVOIR, describe_mining, follow_audio, is_reservoir, mine
from earwitness.report import write_report
from earwitness.runs.folder import Run
from earwitness.settings import FREE, OUTPUT
from jobs.cli import launch, parse
from trainers.adqa_settings import AskingSettings


@dataclass(frozen=True, kw_only=True)
class MineSettings(AskingSettings):
    out: str = field(default="runs/adqa_mine", metadata=OUTPUT)
    """A folder or an fsspec URI. The same command on the same one resumes."""
    skip_bad: bool = field(default=False, metadata=FREE)
    """List and leave out rows with a problem, instead of stopping."""
    mining: Mining = field(default_factory=Mining)


def main(arguments: Sequence[str]) -> None:
    settings = parse(MineSettings, arguments, __doc__)

    from earwitness.report.qa import mining_sections
    from trainers.asking import AskingInputs

    inputs = AskingInputs.load(settings, need_answers=True, skip_bad=settings.skip_bad)
    require(not is_reservoir(inputs.questions), f"{settings.questions} is a reservoir already. Mine its source.")
    outputs = (DIAGNOSTICS, RESERVOIR, COPIES)
    with Run.open("adqa_mine", settings, inputs.digests, outputs, lambda: inputs.format_1(settings.prompt)) as run:
        if summary := run.summary:
            follow_audio(run, inputs.questions)
        else:
            with inputs.engines(settings) as (engines, version):
                _, table = mine(run, engines, inputs.questions, settings.answering(), version, settings.mining)
            sections = mining_sections(run.read_records(DIAGNOSTICS), table)
            write_report(run, f"Mining {as_submitted(settings.questions)}", **sections)
            summary = run.finish({"mining": table})
    print(describe_mining(summary["mining"]), f"The reservoir is in {run.path(RESERVOIR)}", sep="\n")


if __name__ == "__main__":
    launch(main)
