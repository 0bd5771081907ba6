"""ETags. A workflow's is its generation, and a draft's is its revision."""

import re
from typing import Annotated, Final, TypeAlias

from fastapi import Header

from workfile_celery.errors import WorkfileError

_TAG: Final = re.compile(r'"([!#-~]*)"')
# No deployment is ever at this generation.
_NO_GENERATION: Final = -1

IfMatch: TypeAlias = Annotated[
    str | None, Header(description="An `ETag` that was read. If it has changed since, the answer is 412.")
]
IfNoneMatch: TypeAlias = Annotated[str | None, Header(description="`*` refuses to replace what exists.")]


def etag(value: object) -> dict[str, str]:
    return {"ETag": f'"{value}"'}


def expected_tag(if_match: str | None, if_none_match: str | None, *, exists: bool) -> str | None:
    """The tag that the thing must have: "" if it must not exist, and None if any will do."""
    if if_none_match is not None:
        if if_none_match != "*" or if_match is not None:
            raise WorkfileError("request.invalid", "If-None-Match takes only *, and not with If-Match.")
        return ""
    if if_match is None or (if_match == "*" and exists):
        return None
    # A proxy that compresses makes a tag weak, and it still names the same state.
    tag = _TAG.fullmatch(if_match.removeprefix("W/"))
    if tag is None and if_match != "*":
        raise WorkfileError("request.invalid", 'If-Match takes one ETag with its quotes, such as "3", or *.')
    return tag[1] if tag and tag[1] else "?"


def expected_generation(
    if_match: str | None, if_none_match: str | None = None, *, exists: bool = True
) -> int | None:
    tag = expected_tag(if_match, if_none_match, exists=exists)
    if not tag:
        return None if tag is None else 0
    return int(tag) if re.fullmatch(r"0|[1-9][0-9]{0,17}", tag) else _NO_GENERATION
