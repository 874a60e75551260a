"""Rows written and read many at once are the same as those read one by one."""

import random

import pytest

from shoal.core.tables import Archive
from shoal.kafka.store import FOLD_AFTER_ROWS, ROWS_AT_ONCE, SMALL_BYTES, Store

KEYS = ["", "a", "a\0b", "a:b,c", "é\n*", "1", "01", *(f"job-{number}" for number in range(3 * ROWS_AT_ONCE))]


@pytest.mark.parametrize("seed", range(3))
def test_the_store_holds_the_last_word_on_each_row(seed):
    chance, store, expected = random.Random(seed), Store(":memory:"), {}
    for _ in range(4):
        sizes = [None, 1, 40, SMALL_BYTES - 1, SMALL_BYTES, 3 * SMALL_BYTES]
        rows = [
            (chance.choice("xy"), key, (size := chance.choice(sizes)) and chance.randbytes(size), 7)
            for key in chance.choices(KEYS, k=2 * len(KEYS))
        ]
        store.apply(rows, 0, 0)
        expected |= {key: value for table, key, value, _ in rows if table == "x"}
        whole = {key: expected.get(key) for key in KEYS}
        assert {key: store.get("x", key) for key in KEYS} == whole
        assert store.get_small("x", KEYS) == {key: it for key, it in whole.items() if len(it or b"") < SMALL_BYTES}


def test_a_row_that_was_read_ahead_is_not_served_once_it_has_changed():
    store = Store(":memory:")
    archive = Archive("jobs", int, store, None, None)
    archive.expect(["a"])
    archive.put("a", 1)
    assert archive.get("a") == 1
    store.apply([change.row for change in archive.take_changes()], 0, 0)
    archive.committed()
    assert archive.get("a") == 1


def test_a_folded_log_does_not_grow_and_loses_nothing(tmp_path):
    store, log_sizes = Store(tmp_path / "rows"), []
    for burst in range(6):
        store.apply([("table", f"{burst}/{n:04}", bytes(500), 0) for n in range(FOLD_AFTER_ROWS)], burst, 0)
        store.fold()
        assert store.get("table", f"{burst}/0000") == bytes(500)
        log_sizes.append((tmp_path / "rows-wal").stat().st_size)
    store.close()
    assert log_sizes[-1] < 2 * log_sizes[0]
    assert len(list(Store(tmp_path / "rows").live("table"))) == 6 * FOLD_AFTER_ROWS
