import random

import pytest

from shoal.core.tables import NEVER_MS
from shoal.kafka.codec import Codec
from shoal.kafka.state_rows import state_records, stored_row
from shoal.messages.base import StateRow
from shoal.messages.topics import OARFISH_STATE


@pytest.mark.parametrize("header", [None, b"\0\0\0\0\7"], ids=["fingerprint", "registry id"])
def test_a_row_is_written_as_avro_would_and_reads_back(header):
    codec, chance = Codec(OARFISH_STATE, header), random.Random(1)
    values = [None, *(chance.randbytes(1 + chance.getrandbits(bits)) for bits in range(18) for _ in range(10))]
    times = [0, 63, 64, 1_800_000_000_000, NEVER_MS]
    rows = [("table", f"a/{n}", value, chance.choice(times) if value else 0) for n, value in enumerate(values)]

    for row, (key, record) in zip(rows, state_records(codec, rows), strict=True):
        assert record == (row[2] and codec.encode([StateRow(*row[2:])]))
        assert stored_row(codec, key.encode(), record) == row
