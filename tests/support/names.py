"""Names that no other test on a shared system has."""

import uuid


def fresh(word="x"):
    return f"{word}-{uuid.uuid4().hex[:10]}"
