"""The phrases with which a reply states, denies, doubts or lists choices. Each is matched against lower case."""

import re

from earwitness.qa.mentions import ENDS


def _any_run_of(words: str) -> str:
    return rf"(?:[ (\[]|(?:{'|'.join(words.split())})\b)*+"


_FILLER = _any_run_of(
    "it's it that's that this there's there i'd i'm i 's is was be been would will must should has have to a an the "
    "sound sounds of like think believe say hear heard clearly definitely probably most likely really actually "
    "indeed therefore thus then now here just simply either option choice answer correct right choose pick select"
)
_DOUBT = "maybe|perhaps|possibly|alternatively|otherwise|could|might|may|equally"
_MORE = _any_run_of(f"{_DOUBT.replace('|', ' ')} also even else it's it is be a an the answer")
_VERB = r"[ )\]]*+(?:is|are|was|seems?|sounds?|looks?|(?:would|must|can|could|might|may)(?: also)? be)"

# Before a mention.
STATES = re.compile(
    r"(?:\banswer\b(?: (?:to|for|here|that|which|among|from|based)\b[^.:\n]{0,60}?)?"
    r"|\b(?:correct|right|best|final|my|likely|accurate|appropriate|suitable|closest) (?:option|choice|1|match|guess)"
    r"|\b(?:option|choice) that\b[^.:\n]{0,60}?|\bconclusion|(?:^|\n)(?:option|choice|response)(?=:)"
    rf"|\b(?:choose|chose|pick|select|prefer|go with|going with|settle on)|答案[是为]?),?"
    rf"{_FILLER}[\s:=>-]*+{_FILLER}\Z"
)
CORRECTS = re.compile(
    r"\b(?:wait|actually|correction|i mean|i meant|on reflection|on second thoughts?|sorry|make that|no(?=[,.!])"
    r"|changed? (?:my answer|that|it) to|listen(?:ing)? again|closer listen\w*|reconsider\w*|rather)"
    rf"[\s,.:!-]*+{_FILLER}\Z"
)
CONCLUDES = re.compile(
    rf"\b(?:(?:so|therefore|thus|hence|overall|leaves|leaving),?{_FILLER}(?:\w+ is)?"
    rf"|(?:but|however,?) (?:i think )?(?:it's|it is)|most consistent with|best (?:matches|described as)){_FILLER}\Z"
)
IDENTIFIES = re.compile(rf"(?:\bit's|(?<!there) is|\bmust be){_FILLER}\Z")
DENIES = re.compile(
    r"(?:\b(?:not|cannot|never|no|neither|nor|than|instead of|unlike|without|except|unlikely|rules? out|ruled out"
    r"|ruling out|anything but|i doubt|eliminat\w+|exclud\w+"
    r"|(?:wrong|incorrect)(?: answers?| options?| choices?)?(?::| is| are))"
    rf"|n't|不是|\b(?:whether|if) (?:it's|(?:it|this|there|the \w+) (?:is|was|were))){_FILLER}\Z"
)
DOUBTS = re.compile(rf"\b(?:or|is also|also be|if not|failing that|second (?:choice|guess)|{_DOUBT}),?{_FILLER}\Z")
OPENS = re.compile(r"(?:^|[\n.:;!?。]|\bis)[ (\[•-]*+\Z")

# After one.
IS_RIGHT = re.compile(
    rf"(?:{_VERB}(?: to be| clearly| therefore)?(?: the| my)?|[ :(-]++)(?: ?most)? ?"
    r"(?:(?:correct|right|best|answer|likely|accurate)\b|[✓✔✅])| (?:fits|matches)(?: best|[.!]|\Z)"
)
IS_WRONG = re.compile(
    rf"(?:{_VERB}(?: also| both| all| clearly)?|[ ).:?(,-]++) ?(?:wrong|incorrect|unlikely|ruled out|[✗✘❌])"
    rf"|{_VERB}(?: not|n't| out| absent| impossible| excluded| eliminated)\b"
    r"| (?:does|do|would|can|could)(?: ?not|n't|'t)\b"
    r"|[ )]*+(?:\? no\b|[:-] no(?:[,.!\n]|\Z))"
)
IS_POSSIBLE = re.compile(
    rf"{_VERB} (?:also|equally|just as|possible|plausible)\b"
    r"| (?:could|might|may) (?:also|work|fit|be (?:it|right|correct|the answer))\b"
    rf"|{_VERB} (?:correct|right) (?:too|as well)\b"
)
IS_CONCEDED = re.compile(r"[\w )]{0,20}, but\b")
IS_SUBJECT = re.compile(r"[ )\]]*+(?:is|isn't|was|would|seems|does|doesn't)\b")
ENDS_SENTENCE = re.compile(ENDS)
ENDS_CLAUSE = re.compile(rf"{ENDS}|[,:]| -| because| since")

# Between two.
OR = re.compile(
    rf"[\s,.;()-]*+(?:(?:and/)?or\b|nor\b|vs\b\.?|/|\||或者?),?{_MORE}[\s:]*+|[\w ]{{0,30}} or [\w ]{{0,20}}"
)
AND = re.compile(rf"[ ,()]*+(?:(?:and\b|as well as|&|\+|、|和){_MORE}|(?:an?|the|(?<=, )answer:) )?")
NEXT_ITEM = re.compile(r"[\s.;?!)•-]*+(?:[0-9]{1,2}[.)] )?")
RIGHT_AND = re.compile(rf"(?:{IS_RIGHT.pattern})[\s,.;]*+(?:and )?")
