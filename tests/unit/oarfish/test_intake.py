"""From the text of a notification to a stored status. SNS is a stand-in with a key of its own."""

import json
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from shoal.config import ConfigError, load_config
from shoal.domain.problems import Refusal
from shoal.guarded_http import CallFailed, Reply
from shoal.kafka.outbox import KafkaUnavailable
from shoal_oarfish.intake import Intake
from shoal_oarfish.routes import create_app
from shoal_oarfish.sns import Sns
from tests.support.receiver import envelope

NOW = datetime(2027, 1, 1, tzinfo=UTC)
TOPIC = "arn:aws:sns:eu-west-1:123456789012:jobs"
ORIGIN = "https://sns.eu-west-1.amazonaws.com"
FILE = f"/SimpleNotificationService-{'0' * 32}.pem"
CONFIRM = f"{ORIGIN}/?Action=ConfirmSubscription&TopicArn={TOPIC}&Token=t"
KEY = rsa.generate_private_key(65537, 2048)
NAME = x509.Name.from_rfc4514_string("CN=sns.amazonaws.com")
PEM = (
    x509.CertificateBuilder(NAME, NAME, KEY.public_key(), 1, datetime(2026, 1, 1), datetime(2027, 1, 5))
    .sign(KEY, hashes.SHA256())
    .public_bytes(serialization.Encoding.PEM)
)


def signed(version="1", **fields):
    message = json.dumps({"jobId": "job", "state": "COMPLETED", "input": "Größe 動画.mov"}, ensure_ascii=False)
    fields = {
        "Type": "Notification",
        "Message": message,
        "MessageId": "id",
        "Timestamp": "2027-01-01T00:00:00.000Z",
        "TopicArn": TOPIC,
    } | fields
    text = "".join(f"{name}\n{fields[name]}\n" for name in sorted(fields) if fields[name] is not None)
    signature = KEY.sign(text.encode(), padding.PKCS1v15(), {"1": hashes.SHA1(), "2": hashes.SHA256()}[version])
    proof = {"Signature": b64encode(signature).decode(), "SignatureVersion": version, "SigningCertURL": ORIGIN + FILE}
    return fields | proof


class Rig:
    def __init__(self, topics=None, now=NOW):
        settings = json.dumps({"oarfish": {"topics": topics or {TOPIC: ["acme"]}}})
        self.intake = Intake(load_config(None, {"SHOAL_SETTINGS": settings}), Sns(self.get, lambda: now), self)
        self.fetched, self.stored, self.reply = [], [], Reply(200, {}, PEM, False)

    async def get(self, url):
        self.fetched.append(url)
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply

    async def store(self, ended):
        self.stored.append(ended)

    async def take(self, body, token_for=None):
        return await self.intake.take(body if isinstance(body, str) else json.dumps(body), token_for)

    async def refusal(self, body, token_for=None):
        with pytest.raises(Refusal) as refused:
            await self.take(body, token_for)
        assert self.stored == []
        return refused.value


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("subject", [{}, {"Subject": None}, {"Subject": "Größe"}])
async def test_a_signed_message_with_a_non_ascii_file_name_is_stored_for_the_topics_customers(version, subject):
    rig = Rig()
    for is_escaped in (True, False):
        await rig.take(json.dumps(signed(version, **subject), ensure_ascii=is_escaped))
    assert [(ended.customer_ids, "動画" in ended.message_json) for ended in rig.stored] == [(("acme",), True)] * 2
    assert rig.fetched == [ORIGIN + FILE]


async def test_a_plain_list_of_topics_speaks_for_everyone():
    rig = Rig([TOPIC])
    await rig.take(signed())
    assert rig.stored[0].customer_ids == ("*",)


@pytest.mark.parametrize("field", ["Message", "MessageId", "Subject", "Timestamp", "Signature"])
async def test_one_changed_byte_is_refused(field):
    message = signed(Subject="Job done")
    message[field] = message[field][:3] + ("9" if message[field][3:4] != "9" else "8") + message[field][4:]
    assert (await Rig().refusal(message)).status == 403


UNFETCHED = {
    "an unlisted topic": (signed(TopicArn=f"{TOPIC}2"), 401),
    "no signature": (json.loads(envelope("job", "ERROR")) | {"TopicArn": TOPIC}, 403),
    "an unknown version": (signed() | {"SignatureVersion": "3"}, 403),
    "an old recording": (signed(Timestamp="2026-12-01T00:00:00Z"), 403),
    "a time without a zone": (signed(Timestamp="2027-01-01T00:00:00"), 403),
    **{
        url: (signed() | {"SigningCertURL": url}, 403)
        for url in (
            f"https://sns.s3-us-west-2.amazonaws.com{FILE}",
            f"https://sns.us-east-1.amazonaws.com{FILE}",
            f"http://sns.eu-west-1.amazonaws.com{FILE}",
            f"{ORIGIN}.elsewhere.example{FILE}",
            f"{ORIGIN}@elsewhere.example{FILE}",
            f"{ORIGIN}:8443{FILE}",
            f"{ORIGIN}{FILE}?x=1",
        )
    },
}


@pytest.mark.parametrize(("message", "status"), UNFETCHED.values(), ids=list(UNFETCHED))
async def test_refused_before_anything_is_fetched(message, status):
    rig = Rig()
    assert ((await rig.refusal(message)).status, rig.fetched) == (status, [])


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (CallFailed("no answer"), 503),
        (Reply(500, {}, b"", False), 503),
        (Reply(404, {}, b"", False), 403),
        (Reply(200, {}, b"<html>", False), 403),
        (Reply(200, {}, PEM + PEM, False), 403),
    ],
)
async def test_only_a_passing_fault_asks_for_the_message_again(reply, status):
    rig = Rig()
    rig.reply = reply
    assert (await rig.refusal(signed())).status == status


async def test_an_expired_certificate_is_refused():
    assert "out of date" in str(await Rig(now=NOW + timedelta(days=5)).refusal(signed()))


@pytest.mark.parametrize("token_for", [None, ("acme",)])
async def test_a_subscription_is_confirmed_but_an_unsubscription_is_never_undone(token_for):
    rig = Rig()
    for kind in ("UnsubscribeConfirmation", "SubscriptionConfirmation"):
        await rig.take(signed(Type=kind, Token="t", SubscribeURL=CONFIRM), token_for)
    elsewhere = signed(Type="SubscriptionConfirmation", Token="t", SubscribeURL="https://elsewhere.example/")
    assert (await rig.refusal(elsewhere, token_for)).status == 403
    assert rig.fetched == [ORIGIN + FILE, CONFIRM]


def media_convert(status, **more):
    event = {"source": "aws.mediaconvert", "detail": {"jobId": "job", "status": status, **more}}
    return {"Type": "Notification", "Message": json.dumps(event)}


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        (envelope("job", "completed"), [("COMPLETED", "")]),
        (envelope("job", "ERROR", errorCode=4000, messageDetails="4000 bad input"), [("ERROR", "4000 bad input")]),
        (envelope("job", "PROGRESSING"), []),
        (envelope("job", "WARNING"), []),
        (media_convert("COMPLETE"), [("COMPLETED", "")]),
        (media_convert("CANCELED"), [("CANCELED", "")]),
        (media_convert("ERROR", errorCode=1010, errorMessage="no video"), [("ERROR", "no video (error code 1010)")]),
        (media_convert("STATUS_UPDATE"), []),
    ],
)
async def test_both_transcoders_are_understood(body, stored):
    rig = Rig()
    await rig.take(body, ("acme",))
    assert ([(ended.state, ended.error) for ended in rig.stored], rig.fetched) == (stored, [])


BAD_BODIES = {
    "the body is not JSON": "state=COMPLETED",
    "raw message delivery": {"jobId": "job", "state": "COMPLETED"},
    "$.Type: it must be one of": {"Type": "Note", "Message": "{}"},
    "Message is not JSON": {"Type": "Notification", "Message": "hello"},
    "$.Message: expected `str`": {"Type": "Notification", "Message": {}},
    "must be the JSON of an object": {"Type": "Notification", "Message": "[]"},
    "nests more than": {"Type": "Notification", "Message": "[" * 100_000},
    "$.Message.jobId: a job id is needed": {"Type": "Notification", "Message": '{"state": "COMPLETED"}'},
    "printable": envelope("two\nlines", "COMPLETED"),
    "`state`": envelope("job", None),
}


@pytest.mark.parametrize(("cause", "body"), BAD_BODIES.items(), ids=list(BAD_BODIES))
async def test_bad_input_is_named(cause, body):
    refusal = await Rig().refusal(body, ("acme",))
    assert refusal.status in (400, 422)
    assert cause in str(refusal)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"oarfish": {"topics": ["jobs"]}}, "oarfish.topics"), ({"webhooks": {"allow": ["localhost"]}}, "'localhost'")],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(None, {"SHOAL_SETTINGS": json.dumps(settings)})


async def test_sns_is_answered_200_only_once_kafka_has_the_status():
    async def kafka_is_away(_):
        raise KafkaUnavailable

    rig = Rig()
    transport = httpx.ASGITransport(create_app(None, rig.intake, rig, None, None))
    async with httpx.AsyncClient(transport=transport, base_url="http://oarfish") as client:
        assert (await client.post("/notify", json=signed())).status_code == 200
        rig.store = kafka_is_away
        assert (await client.post("/notify", json=signed())).status_code == 503
    assert len(rig.stored) == 1
