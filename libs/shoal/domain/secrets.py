"""Keeping secrets out of whatever is shown.

A value is secret because of the key that it sits under, or because it holds the text of another secret. Redaction
replaces leaves and keeps the shape, so a pointer finds the same place in a value and in its redacted twin.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice

from shoal.domain.values import Json

MASK = "***"
SHORTEST_FRAGMENT = 4
"""A shorter secret is hidden only where it is a whole value or word, or it would blot out ordinary text."""
MOST_FRAGMENTS = 200
"""So many secrets are looked for inside longer text, which takes a pass for each. All are hidden as whole values."""

_URL_PASSWORD = re.compile(r"://[^/\s\"@:]{0,200}:([^/\s\"@]{1,500})@(?!<)")
_SIGNS = ("\\u", "credential", "passw", "passphrase", "secret", "token", "authorization", "cookie", "key")
_SECRET_KEY = re.compile(
    r"(credentials?|passw(or)?ds?|passphrase|secrets?|token|authorization|cookie|(api|access|private|secret).?key)$",
    re.IGNORECASE,
)
_LONE_REFERENCE = re.compile(r"@<[^<>?]*>")


def may_hold_secrets(text: str) -> bool:
    """A quick look at JSON text, to spare most values the walk."""
    if len(text) > 4096 and text.count(",", 0, 4096) < 16:  # a few long strings are quicker to walk than to search
        return True
    lowered = text.lower()
    return any(map(lowered.__contains__, _SIGNS)) or ("://" in text and _URL_PASSWORD.search(text) is not None)


@lru_cache(4096)
def is_secret_key(key: str) -> bool:
    return _SECRET_KEY.search(key[-20:]) is not None


def secrets_in(value: Json, is_secret: bool = False) -> Iterator[str]:
    """The text of each leaf under a secret key, and the passwords in URLs."""
    if type(value) is dict:
        for key, inner in value.items():
            yield from secrets_in(inner, is_secret or is_secret_key(key[-20:]))
    elif type(value) is list:
        for inner in value:
            yield from secrets_in(inner, is_secret)
    elif is_secret and _is_telling(value):
        yield str(value)
        if type(value) is str and value.lower().startswith(("bearer ", "basic ")) and value.split(" ", 1)[1]:
            yield value.split(" ", 1)[1]
    elif type(value) is str and "://" in value:
        yield from _URL_PASSWORD.findall(value)


def redact(value: Json, secrets: Collection[str] = ()) -> Json:
    """Hide what is under a secret key, and the given secrets wherever they are."""
    forms = _forms(tuple(islice(secrets, MOST_FRAGMENTS)))

    def walk(value: Json, is_secret: bool) -> Json:
        if type(value) is dict:
            return {key: walk(inner, is_secret or is_secret_key(key[-20:])) for key, inner in value.items()}
        if type(value) is list:
            return [walk(inner, is_secret) for inner in value]
        if not _is_telling(value):
            return value
        if is_secret or str(value) in secrets:
            return MASK
        return _blot(value, forms) if type(value) is str else value

    return walk(value, False)


def shown(value: Json) -> Json:
    """A value that stands alone, without its secrets."""
    return redact(value, dict.fromkeys(secrets_in(value)))


def scrub(text: str, secrets: Collection[str]) -> str:
    """Hide secrets in a log line or an error, also as JSON would print them, or a line of one at a time."""
    return _blot(text, _forms(tuple(islice(secrets, MOST_FRAGMENTS))))


def hidden_in(value: Json, redacted: Json) -> Iterator[str]:
    """The secrets that redaction took out of a value."""
    if type(value) is dict and type(redacted) is dict:
        for key, inner in value.items():
            yield from hidden_in(inner, redacted.get(key))
    elif type(value) is list and type(redacted) is list:
        for pair in zip(value, redacted, strict=False):
            yield from hidden_in(*pair)
    elif value != redacted:
        if type(value) is str and type(redacted) is str:
            yield from _between(value, redacted.split(MASK))
        else:
            yield from secrets_in(value, True)


def _between(text: str, kept: list[str]) -> Iterator[str]:
    position = len(kept[0])
    for index, part in enumerate(kept[1:], 2):
        end = len(text) - len(part) if index == len(kept) else text.find(part, position + 1)
        if end > position:
            yield text[position:end]
        position = end + len(part)


def _is_telling(leaf: Json) -> bool:
    """Flags, blanks and references give nothing away."""
    if type(leaf) is str:
        return leaf != "" and not (leaf.startswith("@<") and _LONE_REFERENCE.fullmatch(leaf))
    return leaf is not None and type(leaf) is not bool


def _blot(text: str, forms: list[str]) -> str:
    for form in forms:
        if form in text:
            is_long = len(form) >= SHORTEST_FRAGMENT
            text = text.replace(form, MASK) if is_long else re.sub(rf"(?<![\w*]){re.escape(form)}(?![\w*])", MASK, text)
    return text


@lru_cache(64)
def _forms(secrets: tuple[str, ...]) -> list[str]:
    """The ways in which the secrets may be written, longest first."""
    forms = {form for secret in secrets for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]) if form}
    for secret in secrets:
        forms.update(line for line in secret.splitlines()[:MOST_FRAGMENTS] if len(line) >= 2 * SHORTEST_FRAGMENT)
    return sorted(forms, key=lambda form: (-len(form), form))
