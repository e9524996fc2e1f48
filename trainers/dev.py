"""Dev accuracy before, during and after training, the best adapter, and the verdict."""

from collections.abc import Callable
from dataclasses import dataclass

from earwitness.data.tables import json_lines
from earwitness.models import adapters
from earwitness.models.adapters import Adapter
from earwitness.models.engine import AdapterVersion, Engines
from earwitness.qa.answering import Answering, answer
from earwitness.qa.questions import silenced
from earwitness.qa.scores import Scores
from earwitness.qa.stages import answer_stage, stream
from earwitness.qa.verdict import Verdict, hits, judge, percent
from earwitness.report.qa import answer_sections
from earwitness.runs.checkpoints import read_metadata
from earwitness.runs.folder import Record, Run
from trainers.inputs import Inputs

BEFORE, AFTER, SILENCE = (f"dev/{name}.jsonl" for name in ("before", "after", "silence"))
BEST = "best_adapter"


@dataclass(frozen=True)
class Dev:
    run: Run
    engines: Engines
    inputs: Inputs
    settings: Answering

    def before(self, version: AdapterVersion, adapter: Callable[[], Adapter]) -> float:
        """`adapter` gives the version's exact weights. The engines may have got them rounded."""
        scores = answer_stage(self.run, BEFORE, self.engines, self.inputs.dev, self.settings, version)
        return self._keep_if_best(0, adapter, scores)

    def during(self, step: int, version: AdapterVersion, adapter: Callable[[], Adapter], last: bool) -> float:
        batches = stream(self.engines, answer, self.inputs.dev, self.settings, version, "Measuring dev accuracy")
        scores = [row for batch in batches for row in batch]
        if last:
            self.run.write(AFTER, json_lines(row.to_record() for row in scores))
        return self._keep_if_best(step, adapter, scores)

    def verdict(self, version: AdapterVersion | None) -> Verdict:
        """It is on the last weights. The best ones were chosen on these questions, which flatters them."""
        dev = self.inputs.dev
        before = [Scores.from_record(record) for record in self.run.read_records(BEFORE)]
        after = answer_stage(self.run, AFTER, self.engines, dev, self.settings, version)
        silence = answer_stage(self.run, SILENCE, self.engines, silenced(dev), self.settings, version)
        return judge(dev, self.inputs.train, before, after, silence)

    def report_sections(self, verdict: Verdict) -> Record:
        after = [Scores.from_record(record) for record in self.run.read_records(AFTER)]
        return {"verdict": str(verdict), **answer_sections(self.inputs.dev, after)}

    def best(self) -> dict[str, float] | None:
        """The best adapter's own file says when it was measured and how well, so a kill cannot part the two."""
        if not self.run.has(f"{BEST}/{adapters.CONFIG}"):
            return None
        notes = read_metadata(self.run.read(f"{BEST}/{adapters.WEIGHTS}"))
        return {"step": int(notes["step"]), "accuracy": float(notes["accuracy"])}

    def _keep_if_best(self, step: int, adapter: Callable[[], Adapter], scores: list[Scores]) -> float:
        accuracy, best = percent(hits(self.inputs.dev, scores)), self.best()
        if best is None or accuracy > best["accuracy"]:
            self.inputs.family.save_adapter(adapter(), self.run.path(BEST), step=str(step), accuracy=str(accuracy))
        return accuracy
