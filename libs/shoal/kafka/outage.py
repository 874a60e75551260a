"""Saying plainly, and not too often, why Kafka cannot be reached."""

import logging
import re
import time

from confluent_kafka import KafkaError

logger = logging.getLogger(__name__)

GRACE_SECONDS = 4
"""A broker that is starting takes about this long."""
REPEAT_SECONDS = 30
_SILENCE = "it does not answer"


class Outage:
    """Give `note` to a client as its error_cb."""

    def __init__(self, address: str) -> None:
        self._address, self._cause = address, _SILENCE
        self._warn_at: float | None = None
        self._has_warned = False
        self.is_refusal = False

    @property
    def explanation(self) -> str:
        if self.is_refusal:
            return f"Kafka at {self._address} refused the login ({self._cause}); check sasl.* in [kafka.client]"
        advice = "check that it runs, and the address and security.protocol in [kafka.client]"
        return f"cannot reach Kafka at {self._address} ({self._cause}); {advice}"

    def note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which only sums up the others
            self._cause = re.sub(r"^\S+: | \(after \d+ms in state .*", "", error.str())
            # A broker that dies during the handshake gives the same code.
            is_verdict = re.search("authentication failed|unsupported sasl mechanism", self._cause, re.IGNORECASE)
            self.is_refusal = error.code() == KafkaError._AUTHENTICATION and bool(is_verdict)

    def wait(self) -> None:
        """Call it now and then for as long as an answer is missing."""
        now = time.monotonic()
        if self._warn_at is None:
            self._warn_at = now + GRACE_SECONDS
        elif now >= self._warn_at:
            logger.warning("%s", self.explanation)
            self._warn_at, self._has_warned = now + REPEAT_SECONDS, True

    def end(self) -> None:
        if self._has_warned:
            logger.warning("Kafka answers again")
            self._cause, self.is_refusal = _SILENCE, False
        self._warn_at, self._has_warned = None, False
