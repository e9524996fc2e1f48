import time

import pytest

from actors.vllm_batch import BusyMeter, RunningBatch


def test_the_meter_counts_work_that_is_still_under_way_and_counts_it_once():
    meter = BusyMeter()
    time.sleep(0.02)
    meter.mark(busy=True)
    time.sleep(0.03)
    busy, watched = meter.take()
    assert 0.03 <= busy <= watched - 0.02
    busy, watched = meter.take()
    assert busy == pytest.approx(watched)
    meter.mark(busy=False)
    meter.take()
    assert meter.take()[0] == 0


def test_an_error_in_building_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        RunningBatch(lambda: 1 / 0)
