import hmac
import re
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from tests.connectors.support import Connected, failure, objections
from workfile_connectors.webhook import id_at, is_wanted, request_of, verify, webhook


@dataclass(frozen=True)
class Example:
    scheme: str
    secret: str
    raw: bytes
    headers: dict
    signed_at_s: int = 0

    def verify(self, raw=None, headers=None, later_s=0, **fields):
        connection = Connected(webhook, **{"scheme": self.scheme, "secret": self.secret} | fields).connection
        now = datetime.fromtimestamp(self.signed_at_s + later_s, UTC)
        return verify(connection, raw or self.raw, self.headers if headers is None else headers, now)


# The examples that GitHub, Slack and Standard Webhooks publish.
GITHUB = Example(
    "github",
    "It's a Secret to Everybody",
    b"Hello, World!",
    {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"},
)
SLACK = Example(
    "slack",
    "8f742231b10e8888abcd99yyyzzz85a5",
    b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
    b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
    b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"
    b"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
    {
        "X-Slack-Request-Timestamp": "1531420618",
        "X-Slack-Signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
    },
    1531420618,
)
STANDARD = Example(
    "standard",
    "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
    b'{"test": 2432232314}',
    {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    },
    1614265330,
)
# Signed by `WebhookSignature.generate_signature_header` of Stripe's own Python library, 17.2.0.
STRIPE_MAC = "dfadce6fbf903da530ebba0fa7c866af11f8bec189afd551141aafa9aad37a6a"
STRIPE = Example(
    "stripe",
    "whsec_test_secret",
    b'{ "id":  "evt_1",\n\t"object": "event" }',
    {"Stripe-Signature": f"t=1492774577,v1=00,v1={STRIPE_MAC},v0=00"},
    1492774577,
)
every_scheme = pytest.mark.parametrize("example", [GITHUB, SLACK, STANDARD, STRIPE], ids=lambda e: e.scheme)


def from_slack(raw, at_s=1000):
    mac = hmac.new(b"key", b"v0:%d:%s" % (at_s, raw), "sha256").hexdigest()
    headers = {"x-slack-request-timestamp": str(at_s), "x-slack-signature": f"v0={mac}"}
    return Example("slack", "key", raw, headers, at_s).verify()


@every_scheme
def test_an_example_is_accepted_until_any_byte_changes(example):
    assert example.verify().challenge is None
    for index in range(len(example.raw)):
        changed = bytearray(example.raw)
        changed[index] ^= 1
        assert failure(example.verify, raw=bytes(changed)).code == "webhook.signature"


@every_scheme
def test_every_header_is_needed_and_signed(example):
    for name, value in example.headers.items():
        others = {other: text for other, text in example.headers.items() if other != name}
        for headers in [
            others,
            *(others | {name: text} for text in ("", "é\ud800", ",=, ", re.sub("[0-9]", "7", value))),
        ]:
            assert failure(example.verify, headers=headers).code == "webhook.signature"


@every_scheme
def test_another_secret_is_refused_unless_the_right_one_is_the_previous(example):
    assert failure(example.verify, secret="whsec_b3RoZXI").code == "webhook.signature"
    assert example.verify(secret="whsec_b3RoZXI", previous_secret=example.secret) == example.verify()


@pytest.mark.parametrize("example", [SLACK, STANDARD, STRIPE], ids=lambda e: e.scheme)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_signed_time_must_be_near_now(example, sign):
    assert example.verify(later_s=300 * sign) == example.verify(later_s=301 * sign, tolerance="10m")
    assert failure(example.verify, later_s=301 * sign).code == "webhook.timestamp"


def test_stripes_test_scheme_is_no_signature():
    assert (
        failure(STRIPE.verify, headers={"Stripe-Signature": f"t=1492774577,v0={STRIPE_MAC}"}).code
        == "webhook.signature"
    )


def test_each_scheme_gives_the_id_that_a_repeat_keeps():
    assert GITHUB.verify(headers=GITHUB.headers | {"X-GitHub-Delivery": "72d3"}).id == "72d3"
    assert STRIPE.verify().id == "evt_1"
    svix = {name.replace("webhook", "svix"): value for name, value in STANDARD.headers.items()}
    assert STANDARD.verify().id == STANDARD.verify(headers=svix).id == "msg_p5jXN8AQM9LWM0D4loKWxJek"
    assert from_slack(b'{"event_id": "Ev1"}').id == "Ev1"
    assert from_slack(b"a=1").id == from_slack(b"a=1", at_s=2000).id != from_slack(b"a=2").id


def test_slacks_challenge_is_handed_back():
    assert from_slack(b'{"type": "url_verification", "challenge": "abc"}').challenge == "abc"


@pytest.mark.parametrize(
    ("scheme", "secret"), [("github", ""), ("standard", "whsec_"), ("standard", "whsec_*")]
)
def test_a_secret_that_protects_nothing_is_refused(scheme, secret):
    with pytest.raises(ValueError, match="secret"):
        Connected(webhook, scheme=scheme, secret=secret)


@pytest.mark.parametrize(
    ("raw", "body"),
    [
        (b'{"n": 9007199254740993}', {"n": 9007199254740993}),
        (b"a=%C3%A9&b=", {"a": "é", "b": ""}),
        (b"", None),
    ],
)
def test_the_payload_has_the_body_and_no_credentials(raw, body):
    kept = {"content-type": "application/x-www-form-urlencoded"}
    headers = kept | {"Authorization": "x", "Cookie": "x"} | STRIPE.headers
    assert request_of(raw, headers, {"q": "1"}) == {"body": body, "headers": kept, "query": {"q": "1"}}


def test_only_and_id_read_paths_in_the_payload():
    request = request_of(b'{"type": "paid", "data": {"n": 1}}', {"X-Event": "push"}, {})
    assert is_wanted(request, {"body.type": ["paid", "void"], "headers.X-Event": "push", "body.data.n": 1.0})
    assert not any(
        is_wanted(request, only) for only in ({"body.type": "pa"}, {"body.data.n": True}, {"body.x.y": 1})
    )
    assert id_at(request, "body.data.n") == "1"
    assert failure(id_at, request=request, path="body.data").code == "webhook.id"
    assert objections(webhook, "received", id="id", only={"type": "paid"}).keys() == {"id", "only"}
    assert objections(webhook, "received", id="body.id", only={"query.a": ["b"]}) == {}
