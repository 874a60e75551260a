import pytest

from tests.support.names import fresh


@pytest.fixture
def customer():
    return fresh("customer")
