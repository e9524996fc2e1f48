"""Which choice a reply gives, read as a person would: the last answer that it commits to, and none if it hedges."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from earwitness.qa import phrases
from earwitness.qa.choices import LETTERS
from earwitness.qa.mentions import WINDOW, Mention, find_mentions, plain
from earwitness.rl.rewards.text import after_thinking

_ONE_LETTER = re.compile(r"(?:<answer>|\\boxed|[\s*_`$\"'{(\[])*+([A-Za-z])(?:</answer>|[\s*_`$\"'})\].])*+")


class Force(IntEnum):
    """How firmly a reply gives a choice."""

    DENIED = 0
    DOUBTED = 1
    NAMED = 2
    ASSERTED = 3
    CONCLUDED = 4
    STATED = 5


@dataclass(frozen=True, slots=True)
class Claim:
    choices: frozenset[int | None]
    """Several for a list, such as "A or B"."""
    force: Force


def read_reply(reply: str, choices: Sequence[str]) -> int | None:
    """The position of the one choice that a reply gives after its thinking, or None."""
    if (letter := lone_letter(reply, len(choices))) is not None:
        return letter
    said = after_thinking(reply).strip()
    if said and said in choices:
        return choices.index(said)
    said = plain(said)
    claims = list(_claims(said, find_mentions(said, choices)))
    stated = {claim.choices for claim in claims if claim.force == Force.STATED}
    return None if len(stated) >= max(len(choices), 4) else _decide(claims)  # Giving each in turn is a list too.


def lone_letter(reply: str, choices: int) -> int | None:
    """The letter's position, if all that a reply says after its thinking is one valid letter."""
    found = _ONE_LETTER.fullmatch(after_thinking(reply))
    position = LETTERS.index(found[1].upper()) if found else choices
    return position if position < choices else None


def _decide(claims: Sequence[Claim]) -> int | None:
    standing, denied = [], set[int | None]()
    for claim in reversed(claims):
        if claim.force == Force.DENIED:
            denied |= claim.choices
        elif not claim.choices <= denied:
            standing.append(claim)
    if not standing:
        return None
    last = max(standing, key=lambda claim: claim.force)
    if last.force >= Force.CONCLUDED:  # It settles whatever came before it, but not a doubt that follows.
        rivals = [claim for claim in standing[: standing.index(last)] if claim.force == Force.DOUBTED]
    else:
        rivals = [claim for claim in standing if claim.force in (last.force, Force.DOUBTED)]
    given = last.choices.union(*(claim.choices for claim in rivals))
    return next(iter(given)) if len(given) == 1 else None


def _claims(reply: str, mentions: Sequence[Mention]) -> Iterator[Claim]:
    lists = _lists(reply, mentions)
    labels = sum(_is_label(reply, group[0]) for group in lists)
    for number, group in enumerate(lists):
        before = _before(reply, group[0], lists[number - 1][-1] if number else None)
        force = _force(before, _after(reply, group[-1]))
        if force in (Force.NAMED, Force.ASSERTED):
            if _is_last_word(reply, group[0]):
                force = Force.STATED
            elif _is_headline(reply, group, labels):
                force = Force.CONCLUDED
            elif any(mention.by_letter for mention in group):
                force = Force.ASSERTED
        yield Claim(frozenset(mention.choice for mention in group), force)


def _force(before: str, after: str) -> Force:
    """What the words around a mention say of it."""
    if phrases.DENIES.search(before) or phrases.IS_WRONG.match(after):
        return Force.DENIED
    if phrases.DOUBTS.search(before) or phrases.IS_POSSIBLE.match(after):
        return Force.NAMED if phrases.IS_CONCEDED.match(after) else Force.DOUBTED
    is_given = phrases.STATES.search(before) or phrases.CORRECTS.search(before)
    if phrases.IS_RIGHT.match(after) or (is_given and not phrases.IS_SUBJECT.match(after)):
        return Force.STATED
    if not phrases.ENDS_CLAUSE.match(after):
        return Force.NAMED
    if phrases.CONCLUDES.search(before):
        return Force.CONCLUDED
    return Force.ASSERTED if phrases.IDENTIFIES.search(before) else Force.NAMED


def _is_last_word(reply: str, mention: Mention) -> bool:
    """Whether the reply's last sentence is this letter alone."""
    is_letter_alone = mention.by_letter and len(reply) - mention.start <= len("(B).")
    return is_letter_alone and reply.endswith(("\n", ". ", "? "), 0, mention.start)


def _is_headline(reply: str, group: Sequence[Mention], labels: int) -> bool:
    """Whether it opens the reply or is its last line, and is not just one of several lines with `labels`."""
    first, last = group[0], group[-1]
    is_apart = labels <= first.by_letter
    if first.start == 0 and is_apart:
        return bool(phrases.ENDS_CLAUSE.match(_after(reply, last)))
    if not (_starts_line(reply, first) and len(reply) - last.end < 3):
        return False
    return is_apart or reply.index(reply[first.start : first.end]) < first.start


def _lists(reply: str, mentions: Sequence[Mention]) -> list[list[Mention]]:
    """Mentions that are given together, as in "A, B or C", or one a line."""
    lists: list[list[Mention]] = []
    for number, mention in enumerate(mentions):
        if lists and _continues(reply, lists[-1], mention, mentions[number - 2] if number > 1 else None):
            lists[-1].append(mention)
        else:
            lists.append([mention])
    return lists


def _continues(reply: str, group: Sequence[Mention], mention: Mention, earlier: Mention | None) -> bool:
    between, after = reply[group[-1].end : mention.start].lower(), _after(reply, mention)
    if len(between) > WINDOW:
        return False
    if phrases.OR.fullmatch(between) or (phrases.RIGHT_AND.fullmatch(between) and phrases.IS_RIGHT.match(after)):
        return True
    if len(group) > 1 and any(mention.choice == other.choice for other in group[-len(LETTERS) :]):
        return False  # After a list of the choices, one that comes again is the answer.
    before, ends = _before(reply, group[-1], earlier), phrases.ENDS_SENTENCE.match(after)
    if phrases.AND.fullmatch(between):
        corrects = between == ", " and ends and phrases.DENIES.search(before)  # As in "Not A, B."
        return not (corrects or phrases.IS_SUBJECT.match(after))
    return bool(ends and phrases.NEXT_ITEM.fullmatch(between) and phrases.OPENS.search(before))


def _before(reply: str, mention: Mention, previous: Mention | None) -> str:
    return reply[max(mention.start - WINDOW, previous.end if previous else 0) : mention.start].lower()


def _after(reply: str, mention: Mention) -> str:
    return reply[mention.end : mention.end + WINDOW].lower()


def _starts_line(reply: str, mention: Mention) -> bool:
    return not reply[max(0, mention.start - 4) : mention.start].rpartition("\n")[2].strip("-• ")


def _is_label(reply: str, mention: Mention) -> bool:
    after = _after(reply, mention)
    heads_a_remark = _starts_line(reply, mention) or after.startswith(":")
    return mention.by_letter and heads_a_remark and not phrases.IS_SUBJECT.match(after)
