"""Where a reply names a choice, by its letter or by its text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from earwitness.qa.choices import LETTERS

WINDOW = 100
"""No pattern looks at more characters beside a mention, so the time grows only with the reply's length."""
ENDS = r"[ )\]]*+(?:[.!?;\n。]|$)"

_PLAIN_CHARACTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    ord(odd): plain for odd, plain in zip("\u2019\u2018\u2013\u2014\u2212♯♭İ", "''---#bI", strict=True)
}
_ANSWER_MARK = re.compile(r"(?i)<(?:final_?)?answer>|\\boxed|<\|begin_of_box\|>")
_TAG = re.compile(r"</?[A-Za-z_]{2,20}>|<\|\w{1,20}\|>")
_DECORATION = re.compile(r"""\\(?:text|math)[a-z]*|\\[()\[\]]|[*`$"“”{}\\]|(?<!\w)[_'#]++|[_'](?![^\W_])""")
_NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_NUMBER = re.compile(rf"(?ai)(?<!this )(?<!that )(?<!which )\b(?:{'|'.join(_NUMBERS)})\b")

_QUALITY = r"(?i:maj(?:or)?|min(?:or)?|flat|sharp|natural|dim(?:inished)?|aug(?:mented)?|sus[24]|chord|note|scale)\b"
_NOTE = re.compile(rf"[A-G][#b]?(?:m|M|maj|min|dim|aug|sus)?[0-9]?(?:$|[:/]|[ -]{_QUALITY})")
_ARTICLE = re.compile(r"(?i)^(?:an?|the) ")
_NO_CHOICE = ("none of the above", "none of these", "none of them", "all of the above")
_SMALL_WORDS = {"no", "none", "both", "neither", "all", "other", "right", "same", "so", "it", "the", "and", "or"}
# Only Latin letters and digits make a word go on: Chinese has no spaces.
_WORD = "0-9A-Za-zÀ-ɏ"
_STARTS_WORD = re.compile(rf"(?<![{_WORD}#])(?<![0-9][.,:])(?<![{_WORD}]['-])(?!(?<=[+-])[0-9])")
_ENDS_WORD = re.compile(rf"(?![{_WORD}#]|-[{_WORD}]|(?<=[0-9])[.,:][0-9])")
_CHORD_GOES_ON = re.compile(rf"[:(][a-z0-9]|/[0-9]|[+°]|[ -]{_QUALITY}")

_LETTER = re.compile(
    rf"(?P<named>(?i:\b(?:option|choice|letter) ))?[(\[]?(?<![{_WORD}'°])(?<!\b[A-Za-z]\.)(?<![{_WORD}]-)"
    rf"(?P<letter>[A-Za-z])(?![{_WORD}#'+°]|-[{_WORD}]|\.[A-Za-z]\b\.|:[a-z0-9(]|/[0-9]|[ -]{_QUALITY})"
    r"(?P<close>[)\]])?"
)
_NAMES_A_THING = re.compile(
    r"(?i)\b(?:speaker|person|voice|clip|audio|track|recording|segment|section|part|plan|vitamin|type|grade|gate"
    r"|note|chord|key|key of|in|an?|the|mr\.?|mrs\.?) $"
)
_NOT_AN_ARTICLE = re.compile(
    r"(?! [^\W_])| (?:is|isn't|was|or|and|nor|but|not|because|since|as|given|based|due|for|with|here|then|which"
    r"|seems|sounds|looks|appears|makes|fits|matches|describes|corresponds|best"
    r"|would|could|might|must|should|does|doesn't|can't|cannot|[B-H])\b"
)
_ANSWER_BEFORE = re.compile(r"(?i)\b(?:answer|option|choice|choose|pick|select|go with)\b[^.\n]{0,40}$")
_BEFORE_ITS_TEXT = re.compile(r"[ .:,(-]{0,4}|,? (?:which is|i\.e\.,?) ")
_ENDS_CLAUSE = re.compile(rf"{ENDS}|[,)]| (?:because|since|as)\b")


@dataclass(frozen=True, slots=True)
class Mention:
    start: int
    end: int
    choice: int | None
    """None for what is no choice: a letter past the last one, or a letter with another choice's text."""
    by_letter: bool = False


def plain(text: str) -> str:
    """Without Markdown, LaTeX, tags or spare spaces. An answer's tag or box becomes the words "Answer:"."""
    text = _TAG.sub("\n", _ANSWER_MARK.sub(" Answer: ", text.translate(_PLAIN_CHARACTERS)))
    text = _NUMBER.sub(lambda word: str(_NUMBERS.index(word[0].lower())), _DECORATION.sub("", text))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def find_mentions(reply: str, choices: Sequence[str]) -> list[Mention]:
    """In a `plain` reply, in order. The longest text wins, and a letter with the text after it is one mention."""
    texts = [plain(choice).rstrip(".!?。 ") for choice in choices]
    found = [*_letters(reply, texts), *_texts(reply, texts)]
    mentions: list[Mention] = []
    for mention in sorted(found, key=lambda mention: (mention.start, -mention.end)):
        if mentions and mention.start < mentions[-1].end:
            continue
        if mentions and (whole := _with_text(reply, texts, mentions[-1], mention)):
            mentions[-1] = whole
        else:
            mentions.append(mention)
    return mentions


def _letters(reply: str, texts: Sequence[str]) -> Iterator[Mention]:
    musical = 2 * sum(bool(_NOTE.match(text)) for text in texts) >= len(texts)
    for found in _LETTER.finditer(reply):
        letter, (start, end) = found["letter"], found.span()
        before = reply[max(0, start - WINDOW) : start]
        marked = found["named"] or found["close"]
        is_word = letter in "AaIi" and not _NOT_AN_ARTICLE.match(reply, end, end + WINDOW)
        if not marked and (is_word or _NAMES_A_THING.search(before[-12:])):
            continue
        is_label = not before or before.endswith("\n")
        if musical and not (marked or is_label or _ANSWER_BEFORE.search(before)):
            continue  # In "The root is B", B is a note.
        index = LETTERS.index(letter.upper())
        if index < len(texts):
            yield Mention(start, end, index, by_letter=True)
        elif letter.isupper() and letter not in texts and (index == len(texts) or _ANSWER_BEFORE.search(before)):
            yield Mention(start, end, None, by_letter=True)


def _texts(reply: str, texts: Sequence[str]) -> Iterator[Mention]:
    lowered = reply.lower()
    for spelling, choice in _spellings(texts).items():
        within, start = lowered if spelling.islower() else reply, 0
        while (start := within.find(spelling, start)) >= 0:
            end = start + len(spelling)
            if _stands_alone(reply, start, end, spelling):
                yield Mention(start, end, choice)
            start = end


def _spellings(texts: Sequence[str]) -> dict[str, int | None]:
    """What to look for. A spelling in lower case is found in any case; `Am` and `CM7` must keep theirs."""
    folded = [text.lower() for text in dict.fromkeys(texts)]
    spellings: dict[str, int | None] = {}
    for index, text in enumerate(texts):
        keeps_case = (_NOTE.match(text) and len(text) < 4) or folded.count(text.lower()) > 1
        spellings.setdefault(text if keeps_case else text.lower(), index)
    cores = [_ARTICLE.sub("", text).lower() for text in texts]
    for index, (text, core) in enumerate(zip(texts, cores, strict=True)):
        if cores.count(core) == 1 and core != text.lower() and not _NOTE.match(text):
            spellings.setdefault(core, index)
    return {spelling: choice for spelling, choice in (dict.fromkeys(_NO_CHOICE) | spellings).items() if spelling}


def _stands_alone(reply: str, start: int, end: int, spelling: str) -> bool:
    if spelling[0].isascii() and not _STARTS_WORD.match(reply, start):
        return False
    if spelling[-1].isascii() and not _ENDS_WORD.match(reply, end):
        return False
    after = reply[end : end + WINDOW]
    if spelling == "A" and not _NOT_AN_ARTICLE.match(after):
        return False
    if _NOTE.match(spelling.capitalize()) and " " not in spelling and _CHORD_GOES_ON.match(after):
        return False
    is_set_apart = _ENDS_CLAUSE.match(after) or after.startswith((" or ", " -", " (", "/"))
    return spelling not in _SMALL_WORDS or bool(is_set_apart)


def _with_text(reply: str, texts: Sequence[str], letter: Mention, following: Mention) -> Mention | None:
    """The two as one mention, if they are a letter and a text that is given as that letter's."""
    between, words = reply[letter.end : following.start], reply[following.start : following.end]
    if not letter.by_letter or letter.choice is None or not _BEFORE_ITS_TEXT.fullmatch(between):
        return None
    if following.by_letter:  # It may be a note's name, as in "B. C".
        is_own = words == texts[letter.choice] and "," not in between
        return replace(letter, end=following.end) if is_own else None
    if following.choice is not None and texts[following.choice] == texts[letter.choice]:
        return replace(letter, end=following.end)
    if _ENDS_CLAUSE.match(reply[following.end : following.end + WINDOW]):
        return replace(letter, end=following.end, choice=None)
    return None
