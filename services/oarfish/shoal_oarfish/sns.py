"""Amazon SNS over HTTP: its envelope, its signatures, and confirming a subscription.

One certificate signs for every AWS customer, so a signature says only that the envelope's topic is true. Whether that
topic is welcome is for the caller to decide, first.
"""

import asyncio
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from shoal.config.oarfish import TOPIC_ARN
from shoal.domain.problems import Refusal, from_validation
from shoal.guarded_http import CallFailed, Reply

OLDEST_MESSAGE = timedelta(days=14)
"""As long as a dead-letter queue keeps one. An older one may be a recording of a job that we have forgotten."""
CERTIFICATES_KEPT = 100
FETCHES_AT_ONCE = 4

_HASHES = {"1": hashes.SHA1(), "2": hashes.SHA256()}
_DOMAINS = {"aws-cn": "amazonaws.com.cn", "aws-eusc": "amazonaws.eu"}
_CONFIRMATION_FIELDS = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_SIGNED_FIELDS = {
    "Notification": ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"),
    "SubscriptionConfirmation": _CONFIRMATION_FIELDS,
    "UnsubscribeConfirmation": _CONFIRMATION_FIELDS,
}


class Envelope(msgspec.Struct, gc=False):
    """Its fields keep SNS's names, which are part of what is signed."""

    Type: str
    Message: str
    Subject: str | None = None
    MessageId: str = ""
    TopicArn: str = ""
    Timestamp: str = ""
    Token: str = ""
    SubscribeURL: str = ""
    Signature: str = ""
    SignatureVersion: str = ""
    SigningCertURL: str = ""

    def signed_text(self) -> bytes:
        values = ((name, getattr(self, name)) for name in _SIGNED_FIELDS[self.Type])
        return "".join(f"{name}\n{value}\n" for name, value in values if value is not None).encode()


_decode = msgspec.json.Decoder(Envelope).decode


def read_envelope(text: str) -> Envelope:
    try:
        envelope = _decode(text)
    except msgspec.ValidationError as error:
        problem = from_validation(error)
        advice = "the body must be an SNS envelope, with raw message delivery off"
        raise Refusal.of(400, f"{problem.text}; {advice}", problem.path) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal.of(400, f"the body is not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    if envelope.Type not in _SIGNED_FIELDS:
        raise Refusal.of(400, f"it must be one of: {', '.join(_SIGNED_FIELDS)}", "$.Type")
    return envelope


class Sns:
    def __init__(
        self, get: Callable[[str], Awaitable[Reply]], now: Callable[[], datetime] = lambda: datetime.now(UTC)
    ) -> None:
        self._get, self._now = get, now
        self._certificates: dict[str, x509.Certificate] = {}
        self._fetches = asyncio.Semaphore(FETCHES_AT_ONCE)

    async def verify(self, envelope: Envelope) -> None:
        """Raises a Refusal: 403 if it is not genuine, 503 if that cannot be told just now."""
        if envelope.SignatureVersion not in _HASHES:
            raise Refusal.of(403, "it must be '1' or '2'", "$.SignatureVersion")
        origin, url, now = _origin_of(envelope.TopicArn), envelope.SigningCertURL, self._now()
        if not re.fullmatch(rf"{re.escape(origin)}/SimpleNotificationService-[0-9a-f]{{32}}\.pem", url):
            raise Refusal.of(403, f"it must be one of SNS's certificates at {origin}", "$.SigningCertURL")
        try:
            signature = b64decode(envelope.Signature, validate=True)
            age = now - datetime.fromisoformat(envelope.Timestamp)
        except (ValueError, TypeError):
            raise Refusal.of(403, "the Signature or the Timestamp is not as SNS writes them") from None
        if age > OLDEST_MESSAGE:
            raise Refusal.of(403, f"a signed message may be {OLDEST_MESSAGE.days} days old at most", "$.Timestamp")
        certificate = self._certificates.get(url) or await self._fetch_certificate(url)
        key = certificate.public_key()
        is_current = certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc
        if not is_current or not isinstance(key, RSAPublicKey):
            raise Refusal.of(403, "the certificate is out of date, or has no RSA key", "$.SigningCertURL")
        try:
            key.verify(signature, envelope.signed_text(), PKCS1v15(), _HASHES[envelope.SignatureVersion])
        except InvalidSignature:
            raise Refusal.of(403, "the signature does not match the message", "$.Signature") from None

    async def confirm(self, verified: Envelope) -> None:
        origin = _origin_of(verified.TopicArn)
        if not verified.SubscribeURL.startswith(f"{origin}/?Action=ConfirmSubscription&"):
            raise Refusal.of(403, f"it must confirm a subscription at {origin}", "$.SubscribeURL")
        await self._fetch(verified.SubscribeURL, "$.SubscribeURL")

    async def _fetch_certificate(self, url: str) -> x509.Certificate:
        async with self._fetches:
            if url not in self._certificates:
                try:
                    (certificate,) = x509.load_pem_x509_certificates(await self._fetch(url, "$.SigningCertURL"))
                except ValueError:
                    raise Refusal.of(403, "it does not hold exactly one certificate", "$.SigningCertURL") from None
                if len(self._certificates) >= CERTIFICATES_KEPT:
                    del self._certificates[next(iter(self._certificates))]
                self._certificates[url] = certificate
            return self._certificates[url]

    async def _fetch(self, url: str, path: str) -> bytes:
        try:
            reply = await self._get(url)
        except CallFailed as failure:
            raise Refusal.of(503, f"{failure}; send it again", path) from None
        if reply.status != 200:
            raise Refusal.of(
                503 if reply.status >= 500 or reply.status == 429 else 403, f"SNS answered {reply.status}", path
            )
        return reply.body


def _origin_of(topic_arn: str) -> str:
    """The one host that may speak for a topic. A looser pattern would also admit S3 buckets that anyone can own."""
    if not re.fullmatch(TOPIC_ARN, topic_arn):
        raise Refusal.of(403, "it is not the ARN of an SNS topic", "$.TopicArn")
    _, partition, _, region, *_ = topic_arn.split(":")
    return f"https://sns.{region}.{_DOMAINS.get(partition, 'amazonaws.com')}"
