"""The report's sections for question answering."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from earwitness.data.audio import SAMPLE_RATE, Clip
from earwitness.qa.contrast import SHARES
from earwitness.qa.questions import LETTERS, Question
from earwitness.qa.scores import Scores
from earwitness.qa.verdict import hits
from earwitness.report.media import COLOURS, PLAYED_SECONDS, Chart, player
from earwitness.runs.folder import Record
from earwitness.tagger.routing import route

CASES, MAP_POINTS = 12, 6000


def answer_sections(questions: Sequence[Question], scores: Sequence[Scores]) -> Record:
    """With no gold answers there are no accuracies, and the cases shown are the least certain."""
    pairs = list(zip(questions, scores, strict=True))
    sections: Record = {"letters": _letter_bias(pairs)}
    if all(question.gold for question in questions):
        right = hits(questions, scores)
        sections["accuracies"] = {
            "question type": _accuracy_by(questions, right, lambda q: q.kind or "not given"),
            "route": _accuracy_by(questions, right, lambda q: q.route or route(q.text, q.texts) or "none"),
        }
        wrong = [pair for pair, hit in zip(pairs, right, strict=True) if not hit]
        worst = sorted(wrong, key=lambda pair: pair[1].logprobs[list(pair[0].gold)].max())
        return sections | {"cases_title": "Worst cases", "cases": [_case(*pair) for pair in worst[:CASES]]}
    unsure = sorted(pairs, key=lambda pair: pair[1].logprobs.max())
    return sections | {"cases_title": "Least certain cases", "cases": [_case(*pair) for pair in unsure[:CASES]]}


def mining_sections(diagnostics: Sequence[Record], table: Record) -> Record:
    """Figure 2 of the paper, with real questions: right answers above the line, wrong ones below."""
    rows, chart = diagnostics[:: 1 + len(diagnostics) // MAP_POINTS], Chart()
    with chart.drawing(8, 4) as axes:
        for group, colour in zip(SHARES, COLOURS, strict=True):
            own = [row for row in rows if row["group"] == group]
            heights = [row["gold_confidence"] - (not row["correct"]) for row in own]
            gains = [row["gold_gain"] for row in own]
            axes.scatter(
                gains, heights, 7, colour, alpha=0.6, linewidths=0, label=group.replace("_", " "), rasterized=True
            )
        axes.axhline(0, color="0.5", linewidth=0.6)
        axes.set_xlabel("the gold choice's margin with audio, less its margin with silence")
        axes.set_yticks([-1, -0.5, 0.5, 1], ["wrong, 0", "wrong, 0.5", "right, 0.5", "right, 1"])
        axes.set_ylabel("answer, and the gold choice's probability")
        axes.legend(markerscale=2.5, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return {"mining": table, "mining_map": chart.uri}


def _accuracy_by(questions: Sequence[Question], right: np.ndarray, key: Callable[[Question], str]) -> list[Record]:
    groups = defaultdict(list)
    for question, hit in zip(questions, right, strict=True):
        groups[key(question)].append(hit)
    largest_first = sorted(groups.items(), key=lambda item: -len(item[1]))
    return [{"name": name, "questions": len(own), "accuracy": 100 * np.mean(own)} for name, own in largest_first]


def _letter_bias(pairs: Sequence[tuple[Question, Scores]]) -> list[Record]:
    """How often each letter was given, beside how often it was the gold one, over all views."""
    given: Counter[int] = Counter()
    gold: dict[int, float] = defaultdict(float)
    views = [(question, view) for question, scores in pairs for view in scores.views]
    for question, view in views:
        for place, index in enumerate(view.order):
            given[place] += index == view.choice
            gold[place] += (index in question.gold) / max(1, len(question.gold))
    return [
        {"letter": LETTERS[n], "given": 100 * given[n] / len(views), "gold": 100 * gold[n] / len(views)} for n in given
    ]


def _case(question: Question, scores: Scores) -> dict[str, Any]:
    choices = [
        {"text": text, "percent": 100 * np.exp(value), "gold": index in question.gold, "given": text == scores.answer}
        for index, (text, value) in enumerate(zip(question.choices, scores.logprobs, strict=True))
    ]
    return {
        "question": question,
        "choices": choices,
        "written": scores.views[0].text,
        "audio": player(_one_after_another(question.clips)),
    }


def _one_after_another(clips: Sequence[Clip]) -> np.ndarray:
    """The start of each, with a second of silence between them."""
    pause = np.zeros(SAMPLE_RATE, np.float32)
    pieces = [piece for clip in clips for piece in (pause, clip.cropped(PLAYED_SECONDS / len(clips)).load())]
    return np.concatenate(pieces[1:])
