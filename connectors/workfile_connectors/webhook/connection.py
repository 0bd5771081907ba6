"""The fields of a webhook connection."""

import base64
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal

from workfile_celery.sdk import SENSITIVE

Scheme = Literal["github", "stripe", "slack", "standard"]


@dataclass(frozen=True, repr=False)
class WebhookConnection:
    """- `scheme`: How the sender signs. `standard` is Standard Webhooks, also under Svix's header names.
    - `previous_secret`: Also accepted, while a secret is being replaced.
    - `tolerance`: How far a signed timestamp may be from now. GitHub signs none.
    """

    scheme: Scheme
    secret: Annotated[str, SENSITIVE]
    previous_secret: Annotated[str, SENSITIVE] | None = None
    tolerance: timedelta = timedelta(minutes=5)

    def __post_init__(self) -> None:
        try:
            keys = self.signing_keys()
        except ValueError:
            raise ValueError("a Standard Webhooks secret is whsec_ and then base64.") from None
        if not all(key.strip() for key in keys):
            raise ValueError("a secret cannot be empty.")
        if self.tolerance <= timedelta(0):
            raise ValueError("tolerance must be longer than zero.")

    def signing_keys(self) -> list[bytes]:
        secrets = [secret for secret in (self.secret, self.previous_secret) if secret is not None]
        if self.scheme != "standard":
            return [secret.encode() for secret in secrets]
        encoded = (secret.strip().removeprefix("whsec_").rstrip("=") for secret in secrets)
        return [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in encoded]
