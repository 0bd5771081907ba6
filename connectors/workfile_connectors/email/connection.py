"""The fields of an email connection."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

from workfile_celery.sdk import SENSITIVE

_PORTS = {"starttls": 587, "tls": 465, "none": 25}


@dataclass(frozen=True, repr=False)
class EmailConnection:
    """Certificates are always verified. For a private authority, set `SSL_CERT_FILE` on the workers.

    - `port`: By default 587, 465 or 25, as `security` has it.
    - `security`: With `starttls`, a server that does not offer it is refused.
    - `password`: It needs TLS, except on the worker's own machine.
    - `sender`: The default for `from`.
    - `timeout`: How long the server may be silent.
    - `max_message_bytes`: The largest message, once encoded.
    """

    host: str
    port: int | None = None
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: Annotated[str, SENSITIVE] | None = None
    sender: str | None = None
    timeout: timedelta = timedelta(seconds=60)
    max_message_bytes: int = 25 * 1024 * 1024

    def __post_init__(self) -> None:
        if not self.host or "/" in self.host:
            raise ValueError("host is a name such as smtp.example.com, not a URL.")
        if self.port is not None and not 0 < self.port < 65536:
            raise ValueError("port must be from 1 to 65535.")
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together.")
        if self.password and self.security == "none" and self.host not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError('with security = "none", the password would cross the network unencrypted.')
        if not timedelta(0) < self.timeout <= timedelta(days=1):
            raise ValueError("timeout must be longer than zero, and at most a day.")

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or _PORTS[self.security]
