"""The content of files on its way to a server, for connectors that send it in pieces."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final, TypeAlias

from workfile_celery.sdk import Context, File, FileError

Pieces: TypeAlias = Sequence[bytes | File]
CHUNK_BYTES: Final = 256 * 1024


@contextmanager
def without_effect() -> Iterator[None]:
    """Make a failure to read or store a file definite, around code that changes nothing if it fails."""
    try:
        yield
    except FileError as error:
        raise error.definite() from None


def check_readable(ctx: Context, pieces: Pieces) -> None:
    """Fail definitely, before anything is sent, if one of the files cannot be read."""
    with without_effect():
        for file in dict.fromkeys(piece for piece in pieces if isinstance(piece, File)):
            with ctx.open_file(file) as stream:
                stream.read(1)


def chunks_of(ctx: Context, file: File, size_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Yield the content, in chunks that all have this size but the last."""
    with ctx.open_file(file) as stream:
        while chunk := stream.read(size_bytes):
            yield chunk
