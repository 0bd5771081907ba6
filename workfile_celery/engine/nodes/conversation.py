"""What an agent says to its model, and how it reads the replies. Nothing that a model writes is trusted.

The wording is part of each turn's arguments, so a change to it makes earlier runs diverge on replay.
"""

import json
import re
from dataclasses import dataclass
from typing import Final

from workfile_celery.engine.run import Run
from workfile_celery.plan import nodes, types
from workfile_celery.plan.conform import Mismatch, conformer, with_absent_as_null
from workfile_celery.plan.json_schema import schema_of
from workfile_celery.plan.typed import Numeral
from workfile_celery.plan.values import Fault, Secret, Value, is_sensitive, reveal

_FENCED: Final = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_CALL: Final = types.object_of({"id": types.STRING, "name": types.STRING, "arguments": types.JSON})
_TURN: Final = types.object_of({"content": types.nullable(types.STRING), "tool_calls": types.ListOf(_CALL)})


@dataclass(frozen=True, slots=True)
class Mistake:
    """What is wrong with a tool call or an answer, in words for the model."""

    problem: str


@dataclass(frozen=True, slots=True)
class ToolUse:
    tool: nodes.Action
    arguments: dict[str, Value]


def opening(run: Run, node: nodes.Agent, prompt: Value) -> dict[str, Value]:
    """The arguments of the first turn."""
    schema = schema_of(node.output)
    instruction = f"Give your final answer as only a JSON object that follows this schema: {_text(schema)}"
    messages = [{"role": "system", "content": instruction}, {"role": "user", "content": prompt}]
    if not node.tools:
        # Only then: a server that forces each reply into the schema leaves no way to call a tool.
        return {"messages": messages, "answer_schema": schema}
    tools = [
        {
            "name": tool.action,
            "description": node.descriptions.get(tool.action),
            "parameters": schema_of(_parameters(run, tool)),
        }
        for tool in node.tools
    ]
    return {"messages": messages, "tools": tools}


class Reply:
    """A turn's result. If it is sensitive, so is all that is taken from it."""

    def __init__(self, run: Run, node: nodes.Agent, turn: Value) -> None:
        self._run = run
        self._node = node
        self._is_sensitive = is_sensitive(turn)
        try:
            plain = run.program.conformer(_TURN)(reveal(turn))
        except Mismatch as mismatch:
            raise Fault(mismatch.describe("The model's turn"), "action.output") from None
        self._content: str | None = plain["content"]
        self._calls: list[Value] = plain["tool_calls"]
        self._provider_state: Value = plain.get("provider_state")
        self.requests = [self._request(call) for call in self._calls]

    def answer(self) -> dict[str, Value] | Mistake:
        text = (self._content or "").strip()
        try:
            written = json.loads(
                fenced[1] if (fenced := _FENCED.fullmatch(text)) else text, parse_float=Numeral
            )
        except (ValueError, RecursionError):
            return Mistake("answer is not JSON")
        members = self._checked(self._node.output, written, "answer")
        return members if isinstance(members, Mistake) else with_absent_as_null(self._node.output, members)

    def with_correction(self, mistake: Mistake) -> list[Value]:
        correction = f"That was not accepted: {mistake.problem}. Reply with only the JSON object."
        return [self._message(), {"role": "user", "content": self._guarded(correction)}]

    def with_results(self, results: list[Value]) -> list[Value]:
        """`results` has one value for each request that is no mistake."""
        messages, remaining = [self._message()], iter(results)
        for call, request in zip(self._calls, self.requests, strict=True):
            if isinstance(request, Mistake):
                result = self._guarded(tool_error("action.input", f"Nothing was called: {request.problem}."))
            else:
                result = next(remaining)
            content = Secret(_text(reveal(result))) if is_sensitive(result) else _text(result)
            messages.append({"role": "tool", "tool_call_id": self._guarded(call["id"]), "content": content})
        return messages

    def _message(self) -> Value:
        calls = {"tool_calls": self._guarded(self._calls)} if self._calls else {}
        state = {"provider_state": self._guarded(self._provider_state)} if self._provider_state else {}
        return {"role": "assistant", "content": self._guarded(self._content)} | calls | state

    def _request(self, call: Value) -> ToolUse | Mistake:
        tool = next((tool for tool in self._node.tools if tool.action == call["name"]), None)
        if tool is None:
            return Mistake(f"there is no tool {call['name']}")
        arguments = self._checked(_parameters(self._run, tool), call["arguments"], "arguments")
        return arguments if isinstance(arguments, Mistake) else ToolUse(tool, arguments)

    def _checked(self, declared: types.Object, written: Value, subject: str) -> dict[str, Value] | Mistake:
        try:
            # Models write null for what they mean to leave out.
            members = conformer(declared, omit_nulls=True)(written)
        except Mismatch as mismatch:
            # It may quote a key that holds half a surrogate pair, which could not be stored.
            return Mistake(mismatch.describe(subject).encode(errors="replace").decode())
        return {name: self._guarded(member) for name, member in members.items()}

    def _guarded(self, value: Value) -> Value:
        return Secret(value) if self._is_sensitive and value is not None else value


def tool_error(code: str, message: str, details: Value = None) -> Value:
    return {"error": {"code": code, "message": message} | ({} if details is None else {"details": details})}


def _parameters(run: Run, tool: nodes.Action) -> types.Object:
    """The arguments that are the model's to choose, which the idempotency key is not."""
    manifest = run.program.manifest(tool)
    declared = tool.input or manifest.input
    fields = {name: field for name, field in declared.fields.items() if name != manifest.idempotency_input}
    return types.Object(fields, closed=declared.extra is None, extra=declared.extra)


def _text(value: Value) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
