import time
from base64 import b64encode

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from shoal.config import ConfigError
from shoal_oarfish.signing import Signer

OLD, NEW = (f"whsec_{b64encode(letter * 32).decode()}" for letter in (b"o", b"n"))
BODY = '{"file": "Größe.mp4"}'.encode()


def signed(signer, customer_id):
    return signer.headers(customer_id, "msg_1", int(time.time()), BODY)


@pytest.mark.parametrize("customer_id", ["", "acme"])
def test_during_a_rotation_the_old_and_the_new_secret_both_verify(customer_id):
    headers = signed(Signer([NEW, OLD], "token"), customer_id)
    for only in (OLD, NEW):
        (secret,) = Signer([only], "another token").secrets(customer_id)
        assert Webhook(secret).verify(BODY, headers) == {"file": "Größe.mp4"}


def test_the_operators_secret_is_the_configured_one():
    assert Signer([NEW], "token").secrets("") == [NEW]


@pytest.mark.parametrize("other", ["", "globex"])
def test_no_other_secret_verifies_a_customers_delivery(other):
    signer = Signer([], "token")
    with pytest.raises(WebhookVerificationError):
        Webhook(signer.secrets(other)[0]).verify(BODY, signed(signer, "acme"))


@pytest.mark.parametrize(("secrets", "token"), [(["hunter2"], "token"), (["whsec_hunter22"], "token"), ([], "")])
def test_a_weak_or_missing_secret_is_refused_without_being_quoted(secrets, token):
    with pytest.raises(ConfigError, match=r"\[webhooks\]") as refusal:
        Signer(secrets, token)
    assert "hunter2" not in str(refusal.value)
