"""A body as a value: JSON, the fields of a form, text, or else bytes. No byte is replaced or dropped."""

import base64
import codecs
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any, Final

from workfile_celery.sdk import ActionError, Numeral, decode_text
from workfile_connectors.http.decoding import BINARY, declared_codec, exact_text
from workfile_connectors.webhook import forms

_JSON_LINES: Final = ("ndjson", "jsonl", "jsonlines")
_DOUBTFUL_FOR_JSON: Final = ("cp1252", "iso8859-1", "utf-8", "utf-16-le", "utf-16-be")


def body_of(content: bytes, content_type: str, lists: Collection[str] = ()) -> Any:
    """Return the body's value. A form's field is a list if it is repeated, or named in `lists`.

    Raises `ActionError` if the body is not what its type declares, or has too many fields.
    """
    if not content:
        return None
    headers = Message()
    headers["content-type"] = content_type or "application/octet-stream"
    media_type, codec = headers.get_content_type(), _codec(headers)
    if _is_json(headers):
        return _declared_json(content, codec, "The body")
    # Senders mislabel their JSON, and curl calls any body a form. A lone number is more likely text.
    with suppress(ValueError, RecursionError):
        if not media_type.endswith(_JSON_LINES) and isinstance(value := _json(content, codec), dict | list):
            return value
    if content_type and BINARY.fullmatch(media_type):
        return exact_text(content, media_type) or _as_bytes(content)
    if media_type == "multipart/form-data":
        parts = forms.multipart_fields(content.removeprefix(codecs.BOM_UTF8), headers.get_boundary(""))
        return _gathered((_part(*part, codec) for part in parts), lists)
    with suppress(UnicodeDecodeError):
        if media_type == "application/x-www-form-urlencoded":
            return _form(content, codec or "utf-8", lists)
        # Other bytes may begin like UTF-16 by chance.
        is_text = codec or media_type.startswith("text/") or media_type.endswith("xml")
        return decode_text(content, codec or "utf-8") if is_text else content.decode("utf-8-sig")
    return _as_bytes(content)


def _codec(headers: Message) -> str | None:
    return declared_codec(str(headers.get("content-type", "")))


def _is_json(headers: Message) -> bool:
    return headers.get_content_type().endswith(("/json", "+json"))


def _json(content: bytes, codec: str | None) -> Any:
    try:
        # JSON shows which UTF it is in, and many senders label their UTF-8 as ISO-8859-1.
        text = decode_text(content, None if codec in _DOUBTFUL_FOR_JSON else codec)
    except UnicodeDecodeError:
        text = decode_text(content, codec)
    value = json.loads(text, parse_float=Numeral)
    # NaN and half a surrogate pair can be parsed, but not stored.
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    return value


def _declared_json(content: bytes, codec: str | None, subject: str) -> Any:
    try:
        return _json(content, codec)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not {error.encoding}. Name its charset in Content-Type"
    except UnicodeEncodeError:
        cause = "it has half of a surrogate pair"
    except ValueError:
        cause = "it has a number that is NaN, infinite or too long"
    except RecursionError:
        cause = "it is nested too deeply"
    raise ActionError("request.malformed", f"{subject} is not valid JSON: {cause}.")


def _form(content: bytes, codec: str, lists: Collection[str]) -> Any:
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if content.startswith(marks) or codec.startswith("utf-16"):
        content, codec = decode_text(content, codec).encode(), "utf-8"
    match forms.encoded_fields(content):
        # This is how GitHub and Slack send JSON.
        case [(b"payload", wrapped)] if wrapped.lstrip().startswith(b"{"):
            return _declared_json(wrapped, codec, "The form's `payload`")
        case fields:
            return _gathered(((name.decode(codec), _text_or_bytes(v, codec)) for name, v in fields), lists)


def _part(headers: Message, content: bytes, form_codec: str | None) -> tuple[str, Any]:
    if (given := headers.get_param("name", header="content-disposition")) is None:
        raise ActionError("request.malformed", "A part of the multipart body has no name.")
    name = given if isinstance(given, str) else collapse_rfc2231_value(given)
    if (filename := headers.get_filename()) is not None:
        content_type = headers.get("content-type", "application/octet-stream")
        return name, {"filename": filename, "content_type": content_type, **_as_bytes(content)}
    codec = _codec(headers) or form_codec
    if content and _is_json(headers):
        return name, _declared_json(content, codec, "A part of the multipart body")
    return name, _text_or_bytes(content, codec or "utf-8")


def _gathered(fields: Iterable[tuple[str, Any]], lists: Collection[str]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: found if len(found) > 1 or name in lists else found[0] for name, found in values.items()}


def _text_or_bytes(content: bytes, codec: str) -> Any:
    try:
        return content.decode(codec).removeprefix("\ufeff")
    except UnicodeDecodeError:
        return _as_bytes(content)


def _as_bytes(content: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(content).decode()}
