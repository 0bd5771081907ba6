"""Where a request may go."""

import ipaddress
import socket
from collections.abc import Sequence

from workfile_celery.sdk import ActionError

# Cloud metadata services, which hand out the machine's credentials, are link-local but for this one.
_METADATA_V6 = ipaddress.ip_network("fd00:ec2::/32")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def check_allowed(host: str, port: int, allowed: Sequence[str] | None) -> None:
    if allowed is not None and not is_listed(host, port, allowed):
        message = f"{_spellings(host, port)[-1]} is not among the connection's allowed_hosts."
        raise ActionError("http.host", message)


def is_listed(host: str, port: int, entries: Sequence[str]) -> bool:
    """An entry is `name`, `*.name` for its subdomains, or either with `:port`."""
    return any(
        spelling == entry or (entry.startswith("*.") and spelling.endswith(entry[1:]))
        for spelling in _spellings(host, port)
        for entry in map(str.lower, entries)
    )


def _spellings(host: str, port: int) -> tuple[str, ...]:
    name = host.lower().removesuffix(".")
    return (name, f"[{name}]", f"[{name}]:{port}") if ":" in name else (name, f"{name}:{port}")


def is_link_local(address: str) -> bool:
    """False for a name. An IPv4 address counts in any of its spellings, and inside an IPv6 one."""
    try:
        ip = ipaddress.ip_address(address.partition("%")[0] if ":" in address else socket.inet_aton(address))
    except (OSError, ValueError):
        return False
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped
        return ip.is_link_local or ip in _METADATA_V6 or (inner is not None and inner.is_link_local)
    return ip.is_link_local


def check_address(address: str) -> None:
    if is_link_local(address):
        advice = "Set allow_link_local = true on the connection to permit it."
        raise ActionError("http.host", f"The host has the link-local address {address}. {advice}")


def check_name(host: str, port: int) -> None:
    """Refuse a name that has any link-local address."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise ActionError("http.request", "The URL's host is not a valid name.") from None
    except OSError as error:
        raise ActionError(
            "http.connect", f"{host} cannot be found: {error.strerror}.", retryable=True
        ) from None
    for *_, address in addresses:
        check_address(str(address[0]))
