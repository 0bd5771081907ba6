"""Calls that bring their own endpoint and credentials: HTTP, OpenAPI, gRPC and MCP.

The modules that do the work are imported at the first call, so that validation does not pay for them.
"""

from typing import Annotated, Any, Literal

from workfile_celery.sdk import AS_JSON, ActionError, Connector, Context
from workfile_connectors import extras, mcp
from workfile_connectors.http import RETRY
from workfile_connectors.remote import methods
from workfile_connectors.remote.connection import RemoteConnection
from workfile_connectors.remote.shapes import Authorization, Endpoint, Output, Request, Resource, Service

remote = Connector(
    "remote",
    version="1.0.0",
    connection=RemoteConnection,
    description="""The HTTP, OpenAPI, gRPC and MCP calls of Serverless Workflow definitions.

    [Calls](serverless-calls.md) describes their arguments, outputs and authentication policies. Besides the
    codes of `http`:

    | Code | Cause |
    |---|---|
    | `remote.policy` | An authentication policy is incomplete or malformed. |
    | `remote.auth` | The authority refused a token, or a digest challenge cannot be met. |
    | `remote.denied` | A file is named, and the connection has no `folder`. |
    | `remote.document`, `openapi.document`, `grpc.proto` | A document is missing or faulty. |
    | `openapi.operation`, `openapi.parameters`, `grpc.arguments` | The call does not fit its document. |
    | `grpc.connect`, `grpc.reply`, `grpc.NOT_FOUND` and so on | No connection; a faulty reply; a status. |
    | `mcp.connect`, `mcp.404` and so on | As for `http`. |
    | `mcp.error`, `mcp.lost` | The server refused a request, or did not answer a read. |

    Writes are ambiguous as they are for `http`. A gRPC status counts as the HTTP status that it maps to.
    """,
)


def _declare_http(
    name: str,
    effect: Literal["read", "write"],
    idempotency: Literal["none", "natural"],
    allowed: tuple[str, ...] | None,
) -> None:
    def call(
        ctx: Context,
        request: Annotated[Request, AS_JSON],
        authentication: Annotated[Any, AS_JSON] = None,
        output: Output = "content",
        redirect: bool = False,
    ) -> Any:
        from workfile_connectors.remote import http_call
        from workfile_connectors.remote.caller import Caller

        if allowed and request["method"].upper() not in allowed:
            raise ActionError("http.request", f"remote.{name} sends only {', '.join(allowed)}.")
        return http_call.perform(Caller(ctx, authentication), request, output, redirect)

    call.__doc__ = f"Send an HTTP request: {', '.join(allowed) if allowed else 'any method'}."
    remote.action(name=name, effect=effect, idempotency=idempotency, retry=RETRY)(call)


_declare_http("http_read", "read", "none", methods.SAFE)
_declare_http("http_idempotent", "write", "natural", methods.IDEMPOTENT)
_declare_http("http_write", "write", "none", None)


@remote.action(effect="read", retry=RETRY)
def fetch(ctx: Context, resource: Annotated[Resource, AS_JSON]) -> str:
    """The text at a URL, or of a file in the connection's `folder` that is named as `file://name`."""
    from workfile_connectors.remote import resources

    return resources.fetch(ctx, resource)


@remote.action(effect="read", retry=RETRY)
def authorize(ctx: Context, authentication: Annotated[Any, AS_JSON]) -> Authorization:
    """The two parts of the `Authorization` header that a policy gives. Digest has no `parameter`."""
    from workfile_connectors.remote.caller import Caller

    scheme, _, parameter = (Caller(ctx, authentication).authorization() or "Digest").partition(" ")
    return {"scheme": scheme, "parameter": parameter or None}


@remote.action(name="openapi", effect="read", retry=RETRY)
def openapi_request(
    ctx: Context,
    document: Annotated[Resource, AS_JSON],
    operation: str,
    parameters: Annotated[dict[str, Any] | None, AS_JSON] = None,
) -> Request:
    """The request that performs an operation of an OpenAPI 3 or Swagger 2 document. It is not sent."""
    from workfile_connectors.remote.openapi.operation import request_for

    return request_for(ctx, document, operation, parameters or {})


@remote.action(name="grpc")
def call_grpc(
    ctx: Context,
    proto: Annotated[Resource, AS_JSON],
    service: Annotated[Service, AS_JSON],
    method: str,
    arguments: Annotated[dict[str, Any] | None, AS_JSON] = None,
) -> Any:
    """Call a gRPC method with one message. It needs the extra `grpc`."""
    extras.require("grpc", "grpc_tools", "grpc")
    from workfile_connectors.remote.grpc.call import perform

    return perform(ctx, proto, service, method, arguments or {})


def _ask_mcp(ctx: Context, endpoint: Endpoint, headers: dict[str, Any] | None, request: mcp.Request) -> Any:
    from workfile_connectors.remote import mcp_http
    from workfile_connectors.remote.caller import Caller

    return mcp_http.perform(Caller(ctx, endpoint.get("authentication")), endpoint["uri"], headers, request)


@remote.action(effect="read", retry=RETRY)
def mcp_read(
    ctx: Context,
    endpoint: Annotated[Endpoint, AS_JSON],
    method: mcp.ReadMethod,
    parameters: Annotated[dict[str, Any] | None, AS_JSON] = None,
    headers: Annotated[dict[str, Any] | None, AS_JSON] = None,
    protocol_version: str = mcp.PROTOCOL_VERSION,
    client: mcp.ClientInfo | None = None,
) -> Any:
    """List or read what an MCP server offers."""
    return _ask_mcp(ctx, endpoint, headers, mcp.Request(method, parameters, protocol_version, client))


@remote.action(retry=RETRY)
def mcp_tool(
    ctx: Context,
    endpoint: Annotated[Endpoint, AS_JSON],
    parameters: Annotated[dict[str, Any] | None, AS_JSON] = None,
    headers: Annotated[dict[str, Any] | None, AS_JSON] = None,
    protocol_version: str = mcp.PROTOCOL_VERSION,
    client: mcp.ClientInfo | None = None,
) -> Any:
    """Call a tool of an MCP server."""
    return _ask_mcp(ctx, endpoint, headers, mcp.Request(mcp.TOOL_CALL, parameters, protocol_version, client))
