import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from actors.cluster import LOOPBACK, connect
from earwitness.models.adapters import Adapter
from earwitness.models.family import open_model
from tests.helpers import MODEL, TINY, write_tiny_questions
from tests.moments import write_text_model

# Spinning threads of idle actors would starve the busy ones.
os.environ.update(LOOPBACK, OMP_WAIT_POLICY="PASSIVE")
os.environ.pop("RAY_ADDRESS", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

REHEARSING = os.environ.get("EARWITNESS_TEST_REHEARSE_GPU") == "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or REHEARSING):
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def device():
    """For the tests marked `gpu`, which can be rehearsed on a CPU."""
    return "cpu" if REHEARSING else "cuda"


@pytest.fixture(scope="session")
def family():
    return open_model(MODEL)


@pytest.fixture(scope="session")
def adapter():
    """It is far from zero, as a new one is not."""
    return Adapter.load(str(TINY / "adapter"))


@pytest.fixture
def network(family):
    return family.load(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="session")
def questions_file(tmp_path_factory):
    return write_tiny_questions(tmp_path_factory.mktemp("questions"))


@pytest.fixture(scope="session")
def cluster():
    """One cluster serves every test. Its GPUs are only labels, for the tests of placement."""
    with connect(num_cpus=2, num_gpus=2):
        yield


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    return write_text_model(tmp_path_factory.mktemp("distilbert"))
