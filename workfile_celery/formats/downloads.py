"""Parts of a definition that are at a URL. A front end gets them only where its caller has asked for that."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from workfile_celery.plan.values import Value


class Downloader(Protocol):
    """Each method raises `WorkfileError` with the cause."""

    def secrets(self, names: Collection[str]) -> Mapping[str, Value]: ...

    def text(self, url: str, authentication: Value) -> str: ...


_downloader: ContextVar[Downloader | None] = ContextVar("downloader", default=None)


@contextmanager
def through(downloader: Downloader) -> Iterator[None]:
    token = _downloader.set(downloader)
    try:
        yield
    finally:
        _downloader.reset(token)


def downloader() -> Downloader | None:
    return _downloader.get()
