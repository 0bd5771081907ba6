"""Language models behind any OpenAI-compatible endpoint."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal

from workfile_celery.sdk import AS_JSON, SENSITIVE, ActionError, Connector, Context
from workfile_connectors.llm import chat
from workfile_connectors.llm.turn import Message, Tool, Turn
from workfile_connectors.service import RETRY, ServiceConnection


@dataclass(frozen=True, kw_only=True, repr=False)
class LlmConnection(ServiceConnection):
    """- `base_url`: What comes before `/chat/completions`, such as `https://api.openai.com/v1`.
    - `api_key`: Sent as a bearer token.
    - `headers`: Sent with each request.
    - `options`: Further members of each request, such as `seed`. A step's arguments outrank them.
    - `max_tokens_as`: The endpoint's name for `max_tokens`. OpenAI's reasoning models need the longer one.
    - `drop_from_state`: Members that the endpoint sends and refuses to get back, such as `reasoning`.
    """

    base_url: str
    model: str
    api_key: Annotated[str, SENSITIVE] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    max_tokens_as: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    drop_from_state: list[str] = field(default_factory=list)
    timeout: timedelta = timedelta(minutes=5)

    def __post_init__(self) -> None:
        self.check(base_url=self.base_url)


llm = Connector(
    "llm",
    version="1.0.0",
    connection=LlmConnection,
    description="""Language models behind any OpenAI-compatible endpoint.

    A turn changes nothing, so it is a read. It may still cost money, in a dry run too.

    | Code | Retryable | Cause |
    |---|---|---|
    | `llm.connect`, `llm.network`, `llm.timeout` | yes | There was no reply. |
    | `llm.408`, `llm.429`, `llm.500` and above | yes | `Retry-After` is kept. |
    | `llm.401` and so on | no | Another refusal, with `status`, `headers` and `body` in `details`. |
    | `llm.quota`, `llm.context_length` | no | The account has no credit; the messages are too long. |
    | `llm.reply` | if it reports a failure | The reply is not a chat completion, or the turn failed. |
    | `llm.request`, `llm.host` | no | Faulty arguments; a link-local address. |
    | `llm.too_large` | no | The reply is over 4 MiB. |
    """,
)

_NAMED_REFUSALS = {"insufficient_quota": "llm.quota", "context_length_exceeded": "llm.context_length"}


def _objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if arguments.get("messages") == []:
        yield "messages", "A turn needs at least one message."
    for index, message in enumerate(arguments.get("messages", ())):
        if (message["role"] == "tool") != bool(message.get("tool_call_id")):
            yield "messages", f"messages[{index}]: the role `tool` and tool_call_id go together."
        if message.get("tool_calls") and message["role"] != "assistant":
            yield "messages", f"messages[{index}]: only the role `assistant` has tool_calls."
    names = [chat.wire_name(tool["name"]) for tool in arguments.get("tools") or ()]
    for name in sorted({name for name in names if names.count(name) > 1}):
        yield "tools", f"Two tools would be named {name} for the model."


@llm.action(effect="read", retry=RETRY, check=_objections)
def complete(
    ctx: Context,
    messages: Annotated[list[Message], AS_JSON],
    tools: Annotated[list[Tool] | None, AS_JSON] = None,
    answer_schema: Annotated[dict[str, Any] | None, AS_JSON] = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Turn:
    """One turn of the model. It runs no tool, and checks nothing against a schema.

    The `arguments` of a tool call are an object. If the model wrote anything else, they are that text.

    `provider_state` holds what the provider added to the message, such as `reasoning_content` or a
    `thought_signature`. Some models refuse to go on without it.

    - `messages`: To go on, add the turn's `content`, `tool_calls` and `provider_state` with the role
      `assistant`, and one message with the role `tool` for each call.
    - `tools`: `parameters` is a JSON Schema. The model sees `shop.charge` as `shop__charge`, and the result
      has the name as it was given.
    - `answer_schema`: A JSON Schema that the model is asked to follow. `content` is then JSON text.
    """
    from workfile_connectors.service_post import Post, explained, perform, stated

    for _, problem in _objections({"messages": messages, "tools": tools}):
        raise ActionError("llm.request", problem)
    connection: LlmConnection = ctx.connection
    answer_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": answer_schema}}
    own = {
        "model": connection.model,
        "messages": [chat.wire_message(message) for message in messages],
        "tools": [chat.wire_tool(tool) for tool in tools] if tools else None,
        "response_format": None if answer_schema is None else answer_format,
        "temperature": temperature,
        connection.max_tokens_as: max_tokens,
        "stream": False,
    }
    body = connection.options | {name: value for name, value in own.items() if value is not None}
    key = (connection.api_key or "").strip()
    headers = connection.headers | ({"authorization": f"Bearer {key}"} if key else {})
    root, mark, query = connection.base_url.strip().partition("?")
    url = f"{root.rstrip('/')}/chat/completions{mark}{query}"
    try:
        reply = perform(ctx, Post("llm", url, body, headers=headers, secrets=[key], writes=False)).body
    except ActionError as error:
        code = _NAMED_REFUSALS.get(str(stated(error, "error", "code")))
        refusal = explained(error, stated(error, "error", "message") or stated(error, "error"), code=code)
        status = (error.details or {}).get("status", 0)
        refusal.retryable = code is None and (error.retryable or status == 408 or status >= 500)
        raise refusal from None
    names = {chat.wire_name(tool["name"]): tool["name"] for tool in tools or ()}
    try:
        return chat.read_turn(reply, names, messages, connection.drop_from_state)
    except ActionError as error:
        words = chat.stated_failure(reply)
        # An endpoint may quote the credentials that it was sent.
        for secret in filter(None, (value.strip().rpartition(" ")[2] for value in headers.values())):
            words = words and words.replace(secret, "[withheld]")
        raise explained(error, words) from None
