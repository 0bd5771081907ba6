"""Keeping the secrets that an action was given out of what comes back from it."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Final
from urllib.parse import quote, quote_plus
from uuid import UUID

from workfile_celery.plan.files import File
from workfile_celery.plan.typed import TYPED, DecimalText, FileText, Numeral, Typed
from workfile_celery.plan.values import WITHHELD_TEXT, Secret, Value, hidden_parts

# Any stretch this long that a text shares with a secret is withheld, so that a part of one is too.
_STRETCH: Final = 8
# Anything shorter turns up in other data by chance.
_SHORTEST_IN_DATA: Final = 4
_SHORTEST_CREDENTIAL_IN_DATA: Final = 12
_MOST_SOUGHT_IN_FILES: Final = 256
# A link stays a credential when a reply has it without the message around it; see `links.token_of`.
_LINK_TOKEN: Final = re.compile(r"/links/([a-z2-7]{64,})")


class Scrubber:
    """`sensitive` is any value whose `Secret` parts are to be withheld.

    `connection_texts` are withheld from messages. Its `credentials` are removed from results too, for they
    must not reach Redis even encrypted.

    Once the action `has_read_a_secret` file, nothing shows which parts of its result came from that.
    """

    has_read_a_secret = False
    _secret_files: frozenset[str] = frozenset()

    def __init__(
        self, sensitive: Value = None, connection_texts: Iterable[str] = (), credentials: Iterable[str] = ()
    ) -> None:
        parts = [part.value for part in hidden_parts(sensitive) if isinstance(part, Secret)]
        if parts:
            self._secret_files = frozenset(_file_keys(parts))
        self._scalars = {text for part in parts for text in _texts(part) if text.strip()}
        self._scalars |= {token for text in self._scalars for token in _LINK_TOKEN.findall(text)}
        self._spellings = {spelling.lower() for text in self._scalars for spelling in _spellings(text)}
        self._connection_texts = tuple(connection_texts)
        self._credentials = [text for text in credentials if len(text) >= _SHORTEST_CREDENTIAL_IN_DATA]

    def __bool__(self) -> bool:
        return bool(self._scalars or self._connection_texts)

    def note_reading(self, key: str) -> None:
        self.has_read_a_secret |= key in self._secret_files

    def sought_in_files(self) -> list[bytes] | None:
        """Return the secrets, in lower case, that make a file sensitive, or None if any file is."""
        sought = {text.encode(errors="replace").lower() for text in (*self._scalars, *self._spellings)}
        # Looking for very many would take longer than all else that is done with the file.
        long_enough = [text for text in sought if len(text) >= _SHORTEST_IN_DATA]
        return long_enough if len(long_enough) <= _MOST_SOUGHT_IN_FILES else None

    def withhold_file(self, key: str) -> None:
        self._secret_files |= {key}

    def text(self, text: str) -> str:
        text = text.encode(errors="replace").decode()
        for secret in self._connection_texts:
            text = text.replace(secret, WITHHELD_TEXT)
        if not self._spellings:
            return text
        hidden = self._hidden_places(text)
        pieces = (
            character if not hidden[at] else "" if at and hidden[at - 1] else WITHHELD_TEXT
            for at, character in enumerate(text)
        )
        return "".join(pieces)

    def details(self, value: Value) -> Value:
        """An error's details, with every text in them scrubbed."""
        if type(value) is dict:
            return {self.text(key): self.details(member) for key, member in value.items()}
        if type(value) is list:
            return [self.details(item) for item in value]
        if type(value) is str:
            return self.text(value)
        if type(value) in TYPED and self._holds_a_credential(value):
            return WITHHELD_TEXT
        return WITHHELD_TEXT if self._repeats_a_secret(value) else value

    def data(self, value: Value) -> Value:
        """A result or an event's payload, in which whatever repeats a secret is itself one."""
        if not (self._scalars or self._credentials):
            return value
        if type(value) is list:
            return [self.data(item) for item in value]
        if type(value) is dict:
            members = {key: self.data(member) for key, member in value.items()}
            return Secret(members) if any(map(self._repeats_a_secret, value)) else members
        if type(value) is str:
            for credential in self._credentials:
                value = value.replace(credential, WITHHELD_TEXT)
        elif type(value) is FileText and self._holds_a_credential(value):
            # A download is named after its URL, which may hold one.
            value = FileText.of(File(_key=value.key, name="file", size=value.size, type=value.type))
        elif type(value) in TYPED and self._holds_a_credential(value):
            return WITHHELD_TEXT
        return Secret(value) if self._repeats_a_secret(value) else value

    def _holds_a_credential(self, value: Typed) -> bool:
        return any(credential in text for text in _texts(value) for credential in self._credentials)

    def _repeats_a_secret(self, value: Value) -> bool:
        if isinstance(value, DecimalText):
            return len(value) >= _SHORTEST_IN_DATA and value in self._scalars
        if type(value) is FileText:
            return value.key in self._secret_files or self._repeats_a_secret(value.name)
        if type(value) in TYPED:
            return any(map(self._repeats_a_secret, _texts(value)))
        if type(value) in (int, float, Numeral):
            return len(str(value)) >= _SHORTEST_IN_DATA and str(value) in self._scalars
        if type(value) is not str:
            return False
        lowered = value.lower()
        return value in self._scalars or any(
            len(spelling) >= _SHORTEST_IN_DATA and spelling in lowered for spelling in self._spellings
        )

    def _hidden_places(self, text: str) -> bytearray:
        # Character by character, because lowering can change a text's length.
        lowered = "".join(character.lower()[0] for character in text)
        hidden = bytearray(len(text))
        for width in {min(len(spelling), _STRETCH) for spelling in self._spellings}:
            stretches = {
                spelling[at : at + width]
                for spelling in self._spellings
                if min(len(spelling), _STRETCH) == width
                for at in range(len(spelling) - width + 1)
            }
            for at in range(len(text) - width + 1):
                if lowered[at : at + width] in stretches:
                    hidden[at : at + width] = b"\1" * width
        return hidden


def _file_keys(value: Value) -> Iterator[str]:
    if type(value) is dict or type(value) is list:
        for part in value.values() if type(value) is dict else value:
            yield from _file_keys(part)
    elif type(value) is FileText:
        yield value.key


def _texts(value: Value) -> Iterator[str]:
    if type(value) is dict or type(value) is list:
        for part in value.values() if type(value) is dict else value:
            yield from _texts(part)
    elif type(value) is FileText:
        yield from (str(value), value.name)
    elif type(value) in TYPED:
        yield str(value)
        native = value.python()
        # As the action's own messages would show it.
        yield native.decode(errors="replace") if type(native) is bytes else str(native)
        if type(native) is UUID:
            yield native.hex
    elif isinstance(value, str | float) or type(value) is int:
        yield str(value)


def _spellings(text: str) -> set[str]:
    as_json = json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    return {text, repr(text)[1:-1], quote(text, safe=""), quote_plus(text), *as_json}
