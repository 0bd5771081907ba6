"""Slack, Teams, Discord and Twilio, against a server that gives their documented replies."""

import base64
import json
from datetime import timedelta
from urllib.parse import parse_qsl

import pytest

from tests.connectors.server import HANG_UP, STAY_SILENT, Send
from tests.connectors.support import Connected, failure, free_port, objections
from workfile_celery.sdk import UnknownOutcome
from workfile_connectors.discord import discord
from workfile_connectors.slack import slack
from workfile_connectors.sms import sms
from workfile_connectors.teams import teams

SECRET = "s3cr3t-0123456789abcdef"
POSTED = {"ok": True, "channel": "C1", "ts": "1503435956.000247"}


def sender(service, url, **more):
    hook = {"webhook_url": f"{url}/hooks/{SECRET}"}
    connector, fields, usual = {
        "slack": (slack, {"base_url": url, "token": SECRET, "channel": "C1"}, {}),
        "slack hook": (slack, hook, {}),
        "teams": (teams, {"webhook_url": f"{url}/invoke?sp=%2Frun&sig={SECRET}"}, {}),
        "discord": (discord, hook, {}),
        "sms": (
            sms,
            {"base_url": url, "account_sid": "AC1", "auth_token": SECRET, "sender": "+15005550006"},
            {"to": "+14155550100"},
        ),
    }[service]
    return lambda **arguments: Connected(connector, **fields | more).send(
        **{"text": "Hi"} | usual | arguments
    )


def sent(server):
    return json.loads(server.requests[-1].body)


@pytest.mark.parametrize("service", ["slack", "slack hook", "teams", "discord", "sms"])
class TestEveryService:
    def test_a_rate_limit_is_retryable_after_its_wait(self, service, server):
        server.replies(Send(429, {"code": 20429}, {"Retry-After": "30"}))
        error = failure(sender(service, server.url))
        assert (error.code, error.retryable) == (f"{service.split()[0]}.429", True)
        assert error.retry_after == timedelta(seconds=30)

    @pytest.mark.parametrize("reply", [HANG_UP, STAY_SILENT, Send(500), Send(504)])
    def test_a_message_that_may_have_been_sent_is_ambiguous(self, service, server, reply):
        server.replies(reply)
        with pytest.raises(UnknownOutcome):
            sender(service, server.url, timeout="50ms" if reply is STAY_SILENT else "30s")()

    def test_a_service_that_is_down_is_retryable(self, service):
        error = failure(sender(service, f"http://127.0.0.1:{free_port()}"))
        assert (error.code, error.retryable) == (f"{service.split()[0]}.connect", True)

    def test_a_refusal_is_final_and_shows_no_secret(self, service, server):
        server.replies(Send(403, {"message": f"{SECRET} is revoked"}))
        error = failure(sender(service, server.url))
        assert (error.retryable, error.details["body"]) == (False, {"message": "[withheld] is revoked"})
        assert SECRET not in error.message

    def test_a_redirect_is_not_followed(self, service, server, other_server):
        server.replies(Send(307, headers={"Location": other_server.url}))
        assert failure(sender(service, server.url)).code.endswith(".307")
        assert other_server.requests == []

    @pytest.mark.parametrize("text", ["", "x" * 40_001], ids=["empty", "long"])
    def test_text_that_would_not_arrive_whole_is_not_sent(self, service, server, text):
        assert failure(sender(service, server.url), text=text).code.endswith(".request")
        assert server.requests == []


def test_slack_mentions_only_those_named(server):
    server.replies(Send(200, POSTED))
    result = sender("slack", server.url)(
        text="<!channel> & <https://a|b>", mentions=["U1", "here"], thread_ts="1.2"
    )
    assert result == {"channel": "C1", "ts": POSTED["ts"]}
    assert (server.requests[0].target, server.requests[0].headers["authorization"]) == (
        "/chat.postMessage",
        f"Bearer {SECRET}",
    )
    assert sent(server) == {
        "channel": "C1",
        "text": "<@U1> <!here> &lt;!channel&gt; &amp; &lt;https://a|b&gt;",
        "thread_ts": "1.2",
        "parse": "none",
        "mrkdwn": True,
    } | dict.fromkeys(("link_names", "unfurl_links"), False)
    assert failure(sender("slack", server.url), mentions=["U1> <!channel"]).code == "slack.request"


def test_slack_blocks_mention_nobody(server):
    server.replies(Send(200, b"ok"))
    block = {"type": "section", "fields": [{"type": "mrkdwn", "text": "<@U2> @here"}]}
    assert sender("slack hook", server.url)(blocks=[block]) == {"channel": None, "ts": None}
    assert sent(server)["blocks"][0]["fields"] == [
        {"type": "mrkdwn", "text": "&lt;@U2&gt; @here", "verbatim": True}
    ]


@pytest.mark.parametrize(
    ("service", "reply", "code", "retryable"),
    [
        ("slack", Send(200, {"ok": False, "error": "channel_not_found"}), "slack.channel_not_found", False),
        ("slack", Send(200, {"ok": False, "error": "ratelimited"}), "slack.ratelimited", True),
        ("slack hook", Send(410, b"channel_is_archived"), "slack.channel_is_archived", False),
        (
            "teams",
            Send(
                200,
                b"Webhook message delivery failed with error: "
                b"Microsoft Teams endpoint returned HTTP error 429",
            ),
            "teams.429",
            True,
        ),
        ("teams", Send(200, b"Microsoft Teams endpoint returned HTTP error 413"), "teams.413", False),
        ("discord", Send(404, {"message": "Unknown Webhook", "code": 10015}), "discord.404", False),
        ("sms", Send(400, {"code": 21610, "message": "Unsubscribed", "status": 400}), "sms.21610", False),
    ],
)
def test_each_services_own_refusal_has_a_code(server, service, reply, code, retryable):
    server.replies(reply)
    error = failure(sender(service, server.url))
    assert (error.code, error.retryable) == (code, retryable)


@pytest.mark.parametrize(
    ("service", "body"),
    [
        ("slack", {"ok": False, "error": "internal_error"}),
        ("slack", b"<html>"),
        ("teams", b"Webhook message delivery failed with error: timeout"),
        ("sms", b"<html>"),
    ],
)
def test_a_200_that_confirms_nothing_is_ambiguous(server, service, body):
    server.replies(Send(200, body))
    with pytest.raises(UnknownOutcome):
        sender(service, server.url)()


@pytest.mark.parametrize("reply", [Send(202), Send(200, b"1")])
def test_teams_gets_a_card_whose_text_is_not_markdown(server, reply):
    server.replies(reply)
    assert sender("teams", server.url)(text="[a](https://b)", title="Late") is None
    (attachment,) = sent(server)["attachments"]
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    runs = [(run["type"], run["text"]) for block in attachment["content"]["body"] for run in block["inlines"]]
    assert runs == [("TextRun", "Late"), ("TextRun", "[a](https://b)")]
    assert server.requests[0].target == f"/invoke?sp=%2Frun&sig={SECRET}"


def test_discord_notifies_only_those_named(server):
    server.replies(Send(200, {"id": "9", "channel_id": "8"}))
    text = "@everyone <@2> [a](https://b/c_d) *e*"
    assert sender("discord", server.url)(text=text, mention_users=["1"], thread_id="7") == {
        "id": "9",
        "channel_id": "8",
    }
    assert sent(server) == {
        "content": r"<@1> @everyone \<@2\> \[a\](https://b/c_d) \*e\*",
        "allowed_mentions": {"parse": [], "users": ["1"], "roles": []},
    }
    assert server.requests[0].query == {"wait": "true", "thread_id": "7"}


def test_discords_wait_keeps_its_fraction(server):
    server.replies(
        Send(429, {"message": "You are being rate limited.", "retry_after": 0.25}, {"Retry-After": "1"})
    )
    assert failure(sender("discord", server.url)).retry_after == timedelta(milliseconds=250)


@pytest.mark.parametrize(("origin", "field"), [("Shop", "From"), ("MG" + "0" * 32, "MessagingServiceSid")])
def test_twilio_gets_a_form(server, origin, field):
    server.replies(Send(201, {"sid": "SM1", "status": "queued"}))
    result = sender("sms", server.url)(to="+44 (0)20 7946-0000", text="é&To=+1", **{"from": origin})
    (request,) = server.requests
    assert (result, request.target) == (
        {"id": "SM1", "status": "queued"},
        "/2010-04-01/Accounts/AC1/Messages.json",
    )
    assert dict(parse_qsl(request.body.decode())) == {"To": "+442079460000", "Body": "é&To=+1", field: origin}
    assert base64.b64decode(request.headers["authorization"].split()[1]).decode() == f"AC1:{SECRET}"
    assert "country code" in objections(sms, "send", to="4155550100")["to"]
