"""A reply's bytes as JSON or text, by its content type."""

import base64
import codecs
import json
import re
from contextlib import suppress
from typing import Any, Final

import webencodings

from workfile_celery.sdk import Numeral, decode_text

_JSON: Final = re.compile(r".*[/+]json|.*/x-json|application/x-amz-json-[0-9.]+")
_TEXT: Final = re.compile(r"text/.*|.*[/+](xml|yaml|x-yaml|csv|x-ndjson|javascript|x-www-form-urlencoded)")
# Some frameworks put a charset on every type, even these.
BINARY: Final = re.compile(r"(image|audio|video|font)/.*|.*/(octet-stream|pdf|g?zip|vnd\.openxml.*)")
_CHARSET: Final = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]+)""", re.ASCII | re.IGNORECASE)
_OWN_CHARSET: Final = re.compile(
    rb"""(?:<meta\s[^>]*?charset|^<\?xml\s[^>]*?encoding)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE
)
_HEAD_BYTES: Final = 1024
_WESTERN: Final = "cp1252"


class NotJson(ValueError):
    """Its message completes "the reply ...", and quotes no part of the reply."""


def media_type(content_type: str) -> str:
    # A header that was sent twice arrives joined by a comma.
    return re.split("[;,]", content_type)[0].strip().lower()


def is_json(content_type: str) -> bool:
    return _JSON.fullmatch(media_type(content_type)) is not None


def body_of(content: bytes, content_type: str) -> Any:
    """Return JSON as its value, text as a string, other bytes as `{base64}`, and nothing as null.

    Raises `NotJson` if the body is declared as JSON, and is not.
    """
    if is_json(content_type):
        return _storable_json(content, content_type) if content.strip() else None
    return any_body_of(content, content_type)


def any_body_of(content: bytes, content_type: str) -> Any:
    """Return the body as `body_of` does, but faulty JSON as its text."""
    if not content:
        return None
    if is_json(content_type) or not content_type:
        with suppress(NotJson):
            return _storable_json(content, content_type)
    text = text_of(content, content_type)
    return {"base64": base64.b64encode(content).decode()} if text is None else text


def text_of(content: bytes, content_type: str) -> str | None:
    """Return the text that a browser would show, or None for bytes that are not text."""
    kind = media_type(content_type)
    if _TEXT.fullmatch(kind) or _JSON.fullmatch(kind):
        codec = declared_codec(content_type) or _own_codec(content, kind)
        return decode_text(content, codec or ("utf-8" if _is_utf8(content) else _WESTERN), "replace")
    if BINARY.fullmatch(kind):
        return exact_text(content, kind)
    codec = declared_codec(content_type)
    with suppress(UnicodeError):
        return decode_text(content, codec) if codec else content.decode("utf-8-sig")
    return None


def exact_text(content: bytes, kind: str) -> str | None:
    """Return a body of a binary type as text that gives the same bytes again, or None if it is not text.

    Servers call any file `octet-stream`. One that begins with a byte order mark keeps it.
    """
    return content.decode() if kind.endswith("/octet-stream") and _is_utf8(content) else None


def parse_json(content: bytes, content_type: str) -> Any:
    """Return the value, or raise `NotJson`. It may hold NaN, and surrogates in the place of faulty text."""
    codec = declared_codec(content_type)
    # JSON shows which UTF it is in, and many servers label their UTF-8 as ISO-8859-1.
    if codec and (codec.startswith("utf") or (codec == _WESTERN and _is_utf8(content))):
        codec = None
    try:
        return json.loads(decode_text(content, codec, "surrogateescape"), parse_float=Numeral)
    except json.JSONDecodeError as error:
        raise NotJson(f"is not JSON at line {error.lineno}, column {error.colno} ({error.msg})") from None
    except UnicodeError:
        raise NotJson("is not text in its charset") from None
    except ValueError:
        raise NotJson("holds an integer that is too long") from None
    except RecursionError:
        raise NotJson("is nested too deeply") from None


def _storable_json(content: bytes, content_type: str) -> Any:
    value = parse_json(content, content_type)
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeError:
        raise NotJson("holds half of a surrogate pair, or bytes that are not in its charset") from None
    except ValueError:
        raise NotJson("holds NaN or infinity, which JSON cannot") from None
    except RecursionError:
        raise NotJson("is nested too deeply") from None
    return value


def declared_codec(content_type: str) -> str | None:
    found = _CHARSET.search(content_type)
    return _codec(found[1]) if found else None


def _own_codec(content: bytes, kind: str) -> str | None:
    """Return the codec that an HTML or XML document names at its start."""
    found = _OWN_CHARSET.search(content[:_HEAD_BYTES]) if kind.endswith(("html", "xml")) else None
    codec = _codec(found[1].decode()) if found else None
    # The name could be read as ASCII, so the document is not in UTF-16, whatever it says.
    return "utf-8" if codec and codec.startswith("utf") else codec


def _codec(label: str) -> str | None:
    """Return Python's name for what browsers mean by the label, or else for what Python means by it."""
    known = webencodings.lookup(label)
    try:
        name = codecs.lookup(known.codec_info.name if known and known.name != "replacement" else label).name
        b"\xff".decode(name, "replace")  # Some of Python's codecs are not for text.
    except (LookupError, UnicodeError):
        return None
    # Browsers read GBK with the decoder of its superset, which the library does not.
    return "gb18030" if name == "gbk" else name


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeError:
        return False
    return True
