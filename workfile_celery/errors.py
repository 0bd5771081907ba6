"""The error that every layer raises when it refuses a request."""


class WorkfileError(Exception):
    """A refusal with a stable `code`. Its `message` names the cause and holds no secret."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
