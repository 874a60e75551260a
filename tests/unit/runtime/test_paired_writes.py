import asyncio

from shoal.web.protocol import PairedWrites


class Wire:
    def __init__(self):
        self.packets, self.is_closed = [], False

    def write(self, data):
        assert not self.is_closed
        self.packets.append(data)

    def writelines(self, parts):
        self.write(b"".join(parts))

    def is_closing(self):
        return self.is_closed

    def close(self):
        self.is_closed = True


def paired(*writes):
    transport = PairedWrites(wire := Wire(), asyncio.get_running_loop())
    for data in writes:
        transport.write(data)
    return transport, wire


async def test_writes_leave_in_pairs_and_an_odd_one_on_the_next_turn():
    _, wire = paired(b"head", b"body", b"more")
    assert wire.packets == [b"headbody"]
    await asyncio.sleep(0)
    assert wire.packets == [b"headbody", b"more"]


async def test_closing_loses_nothing():
    transport, wire = paired(b"400")
    transport.close()
    await asyncio.sleep(0)
    assert (wire.packets, wire.is_closed) == ([b"400"], True)
