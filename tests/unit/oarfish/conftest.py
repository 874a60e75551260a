import pytest

from tests.unit.oarfish.world import World


@pytest.fixture
def world():
    return World()
