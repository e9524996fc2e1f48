import pytest

from actors.compute import Devices
from actors.encoding import encode
from actors.recovery import Lost


def test_an_encoder_that_gives_no_answer_in_time_is_lost(cluster):
    """No actor imports torch within 60 ms, so this one never reaches its feature folder."""
    with pytest.raises(Lost, match=r"No encoder answered in 0\.001 minutes"):
        encode(None, {}, ["a dog barks"], 1, Devices("cpu", wait_seconds=30, stall_minutes=0.001))
