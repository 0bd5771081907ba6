"""The records that the remote actions take and give."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from workfile_celery.sdk import SENSITIVE

Output = Literal["content", "raw", "response"]


class Endpoint(TypedDict):
    uri: str
    authentication: NotRequired[Any]


class Resource(Endpoint):
    """With `text`, the document has been read already, and `uri` is only what its references start from."""

    text: NotRequired[str]


class Request(TypedDict):
    method: str
    uri: str
    headers: NotRequired[dict[str, Any] | None]
    query: NotRequired[dict[str, Any] | None]
    body: NotRequired[Any]


class Service(TypedDict):
    name: str
    host: str
    port: NotRequired[int]
    authentication: NotRequired[Any]


class Authorization(TypedDict):
    scheme: str
    parameter: Annotated[str | None, SENSITIVE]
