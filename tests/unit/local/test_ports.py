import socket

import pytest

from shoal.config import ConfigError
from shoal.local.ports import LOOPBACK, PUBLIC, ROLES, choose_ports, free_ports


@pytest.fixture
def block():
    return dict(zip(ROLES, free_ports(len(ROLES)), strict=True))


def test_the_ports_follow_on_from_the_one_given(block):
    assert choose_ports(block["api"], {}, {}) == block


@pytest.mark.parametrize("wanted", [None, 0])
def test_they_survive_a_restart(block, wanted):
    assert choose_ports(wanted, {}, block) == block


def test_the_config_counts_for_more_than_the_last_run(block):
    (port,) = free_ports(1)
    assert choose_ports(None, {"oarfish": port}, block) == block | {"oarfish": port}


def test_a_private_port_moves_aside(block):
    with socket.create_server((LOOPBACK, block["kafka"])):
        ports = choose_ports(block["api"], {}, block)
    assert [role for role in ROLES if ports[role] != block[role]] == ["kafka"]


@pytest.mark.parametrize("role", PUBLIC)
def test_a_busy_public_port_is_refused_unless_any_will_do(block, role):
    with socket.create_server((LOOPBACK, block[role])):
        with pytest.raises(ConfigError, match=f"port {block[role]} is not free for {role}; .*--port"):
            choose_ports(None, {}, block)
        assert choose_ports(0, {}, block)[role] != block[role]
