"""How rewards are run, and the options of the built-in ones."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields

from earwitness.errors import require
from earwitness.settings import FREE

RUBRIC = "Grade how well the reply agrees in meaning with the reference. Wording and style do not matter."
_WITH_OPTIONS = ("pattern", "length", "judge")


@dataclass(frozen=True)
class RewardSettings:
    """How rewards are run, and the options of the built-in ones."""

    threads: int = field(default=16, metadata=FREE)
    """At most this many calls of batch rewards and of the judge run at once."""
    timeout: float = field(default=600.0, metadata=FREE)
    """A call of a reward that takes more than this many seconds stops the run."""
    groups_per_call: int = 1
    """A reward in TRL's batch signature is given this many groups in each call; 0 gives it all of a step's."""
    pattern: str | None = None
    """The regular expression that a whole reply must match to earn the `pattern` reward."""
    length_limit: int | None = None
    """The `length` reward reaches -1 at this many tokens."""
    length_buffer: int | None = None
    """The `length` reward falls from 0 over this many tokens before its limit. The default is a fifth of the limit."""
    judge_url: str | None = field(default=None, metadata=FREE)
    """The base URL of the judge's OpenAI-compatible API, which usually ends in /v1."""
    judge_model: str | None = None
    """The name of the judge's model on its server."""
    judge_rubric: str = RUBRIC
    """What the judge is told to grade, from 0 to 10."""
    judge_temperature: float | None = 0.0
    """The judge samples at this temperature; null leaves it to the server."""
    judge_key_variable: str = field(default="OPENAI_API_KEY", metadata=FREE)
    """The name of the environment variable that holds the judge's key, if its server needs one."""
    judge_timeout: float = field(default=60.0, metadata=FREE)
    """A request to the judge is given up after this many seconds without an answer."""
    judge_retries: int = field(default=4, metadata=FREE)
    """A request to the judge that fails, or gives no readable score, is repeated at most this many times."""

    def __post_init__(self) -> None:
        for name in ("threads", "timeout", "length_limit", "judge_timeout"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"reward.{name} must be a finite number above 0.")
        for name in ("groups_per_call", "length_buffer", "judge_temperature", "judge_retries"):
            require((getattr(self, name) or 0) >= 0, f"reward.{name} must be 0 or more.")
        # A run stores its settings, so neither of these may hold a secret, and neither message repeats its value.
        require(
            not set(self.judge_url or "") & set("@?#"),
            "reward.judge_url must hold no password and no query. Put the key in the environment, as OPENAI_API_KEY.",
        )
        require(
            self.judge_key_variable.isidentifier(),
            "reward.judge_key_variable must be the name of an environment variable, and not the key itself.",
        )

    def unused(self, names: Collection[str]) -> dict[str, str]:
        """The options that have no effect with these rewards, each with the reason."""
        owners = {option.name: option.name.partition("_")[0] for option in fields(self)}
        return {
            option: f"unless --rewards names {owner}"
            for option, owner in owners.items()
            if owner in _WITH_OPTIONS and owner not in names
        }
