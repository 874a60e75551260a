"""Printing. Users' text stays text: nothing in a name or a log line reaches the terminal as a command."""

import re

# Control characters, and those that reverse the order in which a line is shown.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """One line, with each unsafe character spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
