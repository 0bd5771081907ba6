"""A connector whose messages go to the ledger, and whose results do not repeat them."""

from pathlib import Path

from workfile_celery.sdk import Connector, Context

mail = Connector("mail")


@mail.action()
def send(ctx: Context, text: str) -> None:
    folder = Path("ledgers", ctx.workflow)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "ledger").open("a") as ledger:
        ledger.write(text + "\n")


@mail.action()
def chat(ctx: Context, text: str) -> str:
    """Answers with the message as a chat service marks it up."""
    send(ctx, text)
    return " ".join(f"<{word}>" if "://" in word else word for word in text.split())


@mail.action(idempotency="keyed", idempotency_input="key")
def send_once(ctx: Context, key: str, text: str) -> None:
    send(ctx, f"{key} {text}")
