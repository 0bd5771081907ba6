"""The stdio transport of the Model Context Protocol: a server that lives for one request."""

import json
from typing import Any

from workfile_connectors import mcp
from workfile_connectors.shell import process

_QUOTED_BYTES = 500


def perform(command: process.Command, request: mcp.Request) -> Any:
    with process.dialogue(command) as program:
        return mcp.converse(_Link(program, command.args[0]), request)


class _Link:
    def __init__(self, program: process.Dialogue, name: str) -> None:
        self._program, self._name = program, name

    def tell(self, message: mcp.Message) -> None:
        self._program.write(json.dumps(message).encode() + b"\n")

    def ask(self, message: mcp.Message) -> mcp.Message:
        self.tell(message)
        try:
            while not mcp.answers(reply := mcp.parse(self._program.read_line()), message):
                if "method" in reply and "id" in reply:
                    self._decline(reply)
        except process.NoLine as reason:
            said = self._program.stderr.content[-_QUOTED_BYTES:].decode(errors="replace").strip()
            words = f"{self._name} {reason} before it answered {message['method']}."
            raise mcp.NoAnswer(f"{words} It wrote: {said}" if said else words) from None
        return reply

    def _decline(self, question: mcp.Message) -> None:
        """The client has declared no capabilities, but must answer a ping."""
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        self.tell(
            {
                "jsonrpc": "2.0",
                "id": question["id"],
                **({"result": {}} if question["method"] == "ping" else unknown),
            }
        )
