"""Waiting for a condition, in place of sleeping."""

import asyncio
import inspect
import time

PASSING = (AssertionError,)


def eventually(check, timeout=60, every=0.05, ignoring=PASSING):
    """Call `check` until it gives something true, and return that. A failed assertion in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        is_last = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except ignoring:
            if is_last:
                raise
        if is_last:
            raise TimeoutError(f"{_describe(check)} still gave {result!r} after {timeout} s")
        time.sleep(every)


async def eventually_async(check, timeout=60, every=0.02):
    """As `eventually`, on the event loop. `check` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"{_describe(check)} still gave {result!r} after {timeout} s")
        await asyncio.sleep(every)


def _describe(check):
    return getattr(check, "__qualname__", repr(check))
