"""What an HTTP method may do to the server, as RFC 9110 defines it."""

from typing import Final

SAFE: Final = ("GET", "HEAD", "OPTIONS", "TRACE")
IDEMPOTENT: Final = (*SAFE, "PUT", "DELETE")
