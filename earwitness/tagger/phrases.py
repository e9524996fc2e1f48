"""The router's English, as patterns for lower-case text. A route needs one of its cues, and none of its vetoes.

A word alone is a poor cue, since a motorbike makes turns and a worker feels stress. So a cue is a word in its role: as
the thing that is asked for, or as something heard in the recording.
"""

MUSIC = r"music|musical|song|genre|instruments?|melody|chords?|track|singing|sings?"
THEORY = (
    r"major|minor|sharp|flat|diminished|augmented|pentatonic|chromatic|ionian|dorian|phrygian|(?:mixo)?lydian|aeolian|"
    r"locrian|octave|unison|tritone|perfect (?:fourth|fifth)|cadence|duple|triple|quadruple"
)

_RECORDING = r"(?:audio|clip|recording|excerpt|segment|sample|file|speech|scene)"
_TALK = r"(?:conversation|dialog(?:ue)?|discussion|talk|chat|interview|debate|exchange|call|meeting|podcast|argument)"
_SPEAKERS = r"(?:speakers?|talkers|voices|interlocutors)"
_PEOPLE = (
    r"(?:people|persons?|individuals|participants|m[ae]n|wom[ae]n|males|females|boys?|girls?|child|children|kids|"
    r"adults|ladies|gentlemen|guys|teenagers|friends|students|guests|hosts|callers|characters|panell?ists|teachers)"
)
_SPEAK = r"(?:speak(?:s|ing)?|spoke|talk(?:s|ed|ing)?|chat(?:ting)?|convers(?:e|ing)|hear|heard|audible)"

# All that follows "how many people" must be about the recording. "... can the hall seat" is about what was said.
_TAKE_PART = (
    rf"(?:(?:were|did|could)(?: you| be)? {_SPEAK}|{_SPEAK}|tak(?:e|es|ing) (?:part|turns)|having|participat\w+|"
    r"join(?:s|ing)?|involved|engaged?|present|appear(?:ing)?|featured?|contribut\w+|contain|include|occur|"
    r"says? (?:some|any)thing|ha(?:ve|s) a speaking \w+|identif\w+|detect\w*|distinguish\w*|count|think|seem|to be|"
    r"(?:to|with) (?:each other|one another)|in total|in all|at (?:least )?once|at the same time|provided|given|"
    r"are|is|can|be|do|does|you|we|there|that|who|here|altogether|overall|\w+ly|of speech|"
    r"(?:(?:in|on|to|during|throughout|within|from|across) )?(?:the|this|that|a)(?: \w+){0,2} "
    rf"(?:{_RECORDING}|{_TALK}|seconds)(?: have)?)"
)
_END = (
    r"(?=\s*(?:[?.:;(]|$)|,? (?:before|after|while|when|including|excluding|besides|apart|other than|based|judging|"
    r"between|by|and)\b)"
)
_HERE = rf"(?: {_TAKE_PART})*{_END}"

# Words that may stand before the thing asked for. In "which mode does the instrument play", that thing is the mode.
_MODIFIER = r"(?!(?:do|does|did|is|are|was|were|can|has|have|will|would|the|an?|this|of|in|on|at|to|for|by|with)\b)\S+"
_HOW_MANY = rf"(?:how many|number of|count of|count the)(?: {_MODIFIER}){{0,3}}?"
_ASKS_FOR = (
    r"(?:(?:which|what)(?: one)?(?: of (?:the following|these|the))?|(?:what's|identify|infer|name|determine|describe|"
    rf"(?:which|what)(?: \S+){{0,6}}? (?:is|are|was|be|describes|characteri[sz]es|matches|fits|(?:infer\w*) about))"
    rf"(?: \w+ly)? (?:the|this|an?))(?: {_MODIFIER}){{0,3}}?(?: (?:kinds?|types?|sorts?|family|pair|combination) of)?"
    rf"(?: {_MODIFIER})??"
)
_PLACE = r"(?:environment|setting|location|scene|surroundings|venue)"

_STRESS = r"(?:(?:un)?stress(?:ed|es|ing)?|emphas[ie]s|emphasi[sz]\w+|emphatic\w*|accented|accentuat\w+|prominence)"
_UNIT = r"(?:words?|syllables?|phonemes?|vowels?|phrases?|sentences?|utterances?|pronunciation)"
_MEANING = r"(?:mean|impl[iy]|infer|inten[dt]|suggest|convey|indicat|signal|tell|contrast|correct)\w*"
_QUOTE = "[\"'\N{LEFT SINGLE QUOTATION MARK}\N{LEFT DOUBLE QUOTATION MARK}]"

CUES = {
    "same_speaker": [
        r"same (?:speaker|individual|voice)",
        rf"same {_PEOPLE}(?=.* {_SPEAK}\b)",
        rf"(?:{_SPEAK}|{_SPEAKERS}|{_RECORDING}s?|{_UNIT}|spoken|said|read|parts|halves)\b.* same {_PEOPLE}",
        r"(?:is|are) (?:it|this|that|they|these|both) the same person",
        r"(?:different|identical) (?:speakers?|person) or",
    ],
    "speaker_turns": [
        rf"{_HOW_MANY} (?:{_SPEAKERS}|turns){_HERE}",
        rf"{_HOW_MANY} {_PEOPLE} {_TAKE_PART}{_HERE}",
        rf"{_HOW_MANY} (?:{_SPEAKERS}|{_PEOPLE}) (?:are|is|can be|[a-z]+ you) (?:talking|speaking|heard|hear|audible)",
        rf"how many of the {_SPEAKERS} are (?:{_PEOPLE}|male|female)",
        rf"{_HOW_MANY} turns (?:does|do|did)(?: \w+){{1,2}} (?:{_SPEAKERS}|{_PEOPLE}) (?:take|have|get){_HERE}",
        r"(?:speaking|speaker|conversation|conversational|dialogue) (?:turns|changes(?! (?:the|his|her|their)))",
        rf"speakers? (?:change|switch|alternate|take turns){_HERE}",
        r"(?:who|which speaker) (?:speaks|talks) (?:the )?(?:most|more|least|longest|longer|first|last)(?! \w+ly)",
    ],
    "background_scene": [
        r"(?:background|ambient) (?:sounds?|noises?|scenes?)",
        r"(?:hear|heard|audible) in the background",
        rf"{_ASKS_FOR} {_PLACE}",
        r"where(?: \S+){0,6}? (?:taking place|take place|happening|recorded|occurring)",
    ],
    "music_detail": [
        rf"{_ASKS_FOR} (?:instruments?|instrumentation|genres?)(?!'s)",
        r"(?:genre|style|type|kind) of (?:the |this )?(?:music|song|track|vocals?|vocalist|singing)",
        r"(?:musical|vocal|singing) (?:style|genre|delivery|performance)",
        r"(?:sound texture|texture of the (?:sound|audio|music))",
        r"(?:mood|atmosphere|tempo)(?: \w+)? of (?:the |this )?(?:music|song|track|piece)",
    ],
    "prosody": [
        rf"{_UNIT}\b.* (?:{_STRESS}|loudest|(?:highest|lowest)[ -]pitch(?:ed)?)",
        r"(?:words?|syllables?)\b.* (?:most (?:prominent|force\w*)|stands? out|(?:main|pitch|primary) accent)",
        rf"(?:which (?:name|number|digit|letter|noun|verb|adjective|pronoun|part)s?\b.*|what is) {_STRESS}(?! of)",
        rf"{_STRESS}\b.* {_UNIT}",
        rf"{_STRESS}(?: \w+)? {_QUOTE}\w+",
        r"(?:stress|emphasis) (?:placement|patterns?|positions?|shifts?|falls?|lies?|lands?|(?:is )?(?:placed|put))",
        r"(?:contrastive|primary|secondary|lexical|vocal|tonic|nuclear|spoken) (?:stress|emphasis)",
        r"(?:placement|pattern|position|shift|use|choice) (?:of|in) (?:the )?(?:stress|emphasis)",
        rf"(?:stress|emphasis)\b.* {_MEANING}|{_MEANING}\b.* (?:stress|emphasis)",
        r"(?:based on|judging (?:by|from)|listen\w* to) (?:the|his|her)(?: \S+)? (?:stress|emphasis)",
        rf"where(?: \w+){{1,5}} (?:stress|emphasis)(?: \w+)?{_END}",
        rf"(?:stress|emphasis) (?:in|of) (?:this|the) {_RECORDING}",
        r"(?:intonation|prosody|prosodic|speaking rate|speech rate)",
        r"(?:speaker's|speaking|voice) (?:pitch|volume|speed|pace)",
        r"which word (?:appears|comes|is (?:said|spoken)) (?:first|second|last|later|earlier)",
    ],
    "silence": [
        r"(?:paus(?:es?|ed|ing)|silences?)(?! (?:the (?!most|longest)|(?:an?|his|her|their|its?|button|key|menu)\b))",
        rf"(?:gaps?|breaks?) (?:between|in) (?:the )?(?:two )?(?:{_UNIT}|{_SPEAKERS}|speech)",
        r"silent (?:gaps?|periods?|intervals?|stretch(?:es)?|parts?)",
        r"(?:duration|length) of (?:all |the )*(?:spoken|speech)",
        rf"how long (?:is|does) the (?:speech|recording|clip)(?: last)?{_HERE}",
    ],
}

_REPORTED = (
    rf"mentioned|according to (?!(?:the|this) {_RECORDING}|what you hear)\w+|(?:sa(?:y|ys|id)|talk\w*) about|"
    r"(?:does|did|do) (?:the \w+|he|she|they) (?:mention|recommend|prefer|claim|plan|advise|remember|discuss|report)"
)
"""The answer is then in what was said, whatever the question's subject."""

VETOES = {
    "same_speaker": [_REPORTED],
    "speaker_turns": [_REPORTED, MUSIC, r"sa(?:y|ys|id)(?: that)? (?:the number|there)"],
    "background_scene": [_REPORTED, MUSIC, r"conversation|dialogue|suitable|settings? (?:on|for) (?:the|a|his|her)"],
    "music_detail": [
        _REPORTED,
        r"chords?|key|bpm|beats per|not|lyrics|harmonic|role|effect|similarities",
        r"(?:what|which)(?: is the)? (?:mode|scale|interval|notes?|met(?:er|re)|time signature|octave|cadence)|tuning",
        r"(?:surgical|medical|dental|financial|scientific|measuring|legal) instruments?|books?|novels?",
        r"genres? of (?:the |this )?(?:film|movie|story|game|show)s?|(?:film|movie|literary) genres?",
    ],
    "prosody": [
        _REPORTED,
        MUSIC,
        r"(?:under|feels?|feeling|causes?|causing|(?:cause|source|sign|level)s? of|(?:cope|deal)s? with) stress\w*",
        r"stress(?:ed)? (?:out|levels?|about|relief|management)|(?:job|work|exam|emotional|mental|financial) stress",
        r"(?:he|she|speaker|man|woman)(?: is| was| seems?| sounds?| so| very)+ stressed",
        r"(?:is|was) (?:he|she|the (?:speaker|man|woman)) stressed",
        r"words? (?:best )?describes? (?:the |his |her )?(?:\S+ )?(?:mood|feelings?)",
        rf"{_STRESS} (?:the (?:importance|need|value)|that)|(?:point|idea|message|theme|topic)s?\b.* {_STRESS}",
    ],
    "silence": [
        _REPORTED,
        MUSIC,
        # A pause that is filled with "er" is speech to a voice detector.
        r"(?:filled|voiced|vocali[sz]ed|verbal) pauses?|fillers?|disfluenc\w+|um+|uh+|erm?",
        r"(?:minute|moment)(?:'s|s'?| of|s of) silence|(?:press|hit|click)\w* pause",
    ],
}
