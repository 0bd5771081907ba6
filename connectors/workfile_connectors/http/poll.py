"""Reading every page of a listing. Any failure fails the whole poll, which then keeps its cursor."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import httpx

from workfile_celery.sdk import ActionError, Context, Item
from workfile_connectors.http import urls
from workfile_connectors.http.answers import decode_body
from workfile_connectors.http.call import Call
from workfile_connectors.http.listing import Listing, Position
from workfile_connectors.http.session import Session
from workfile_connectors.http.wire import Answer

# A full page keeps its ETag when a second page appears, so now and then the listing is read regardless.
_MOST_CONDITIONAL_POLLS = 10


def read_listing(
    ctx: Context, call: Call, listing: Listing, position: Position
) -> tuple[list[Item[Any]], Position]:
    session = Session(ctx, call)
    url = session.url
    if listing.since and position.since is not None:
        url = urls.with_query(url, {listing.since_param: position.since})
    etag = position.etag if position.unchanged < _MOST_CONDITIONAL_POLLS else None
    first = session.fetch(url, etag=etag)
    if etag and first.status == 304:
        return [], replace(position, unchanged=position.unchanged + 1)
    pages = list(_pages(session, listing, url, first))
    payloads = [payload for page in pages for payload in page]
    if listing.newest_first:
        payloads.reverse()
    since = _greatest(payloads, listing.since, position.since) if listing.since else None
    # An ETag speaks for one page at one URL, and a new item may be on any page.
    etag = first.headers.get("etag") if len(pages) == 1 and since == position.since else None
    return [Item(payload, _id(payload, listing.id)) for payload in payloads], Position(etag, 0, since)


def _pages(session: Session, listing: Listing, start: httpx.URL, answer: Answer) -> Iterator[list[Any]]:
    visited = {start}
    while True:
        if not 200 <= answer.status < 300:
            raise session.error(answer)
        if answer.fault:
            raise answer.fault
        body = decode_body(answer.content, "application/json")
        page = [] if answer.status == 204 else _at(body, listing.items)
        if not isinstance(page, list):
            place = (
                f"has no list at {listing.items}"
                if listing.items
                else "is not a list; set `items` to its path"
            )
            raise _fault(f"The reply from {urls.origin(answer.url)} {place}.")
        yield page
        if listing.page_param and not listing.next:
            following = _numbered(start, listing.page_param, len(visited)) if page else None
        else:
            following = _linked(session, listing, start, answer, body)
        if following is None or following in visited:
            return
        if len(visited) >= listing.max_pages:
            advice = "Narrow it with `query` or `since`, or raise `max_pages`."
            raise _fault(f"The listing has more than {listing.max_pages} pages. {advice}")
        visited.add(following)
        answer = session.fetch(following)


def _numbered(start: httpx.URL, parameter: str, pages_read: int) -> httpx.URL:
    first = start.params.get(parameter, "1")
    if not first.isdecimal():
        raise _fault(f"The parameter {parameter} must be a page number, unless `next` gives its values.")
    return urls.with_query(start, {parameter: int(first) + pages_read})


def _linked(
    session: Session, listing: Listing, start: httpx.URL, answer: Answer, body: Any
) -> httpx.URL | None:
    if listing.next:
        link = _at(body, listing.next)
    else:
        links = httpx.Response(answer.status, headers=answer.headers).links.values()
        link = next((link["url"] for link in links if "next" in link.get("rel", "").lower().split()), None)
    if link is None or link == "" or link is False:
        return None
    if listing.page_param and type(link) in (str, int):
        return urls.with_query(start, {listing.page_param: link})
    if not isinstance(link, str):
        raise _fault(f"{listing.next} must be the next page's URL, or with `page_param` its token.")
    return session.follow(answer, link)


def _at(value: Any, path: str | None) -> Any:
    if isinstance(value, dict) and path in value:  # A name may itself hold a dot, as @odata.nextLink does.
        return value[path]
    for name in path.split(".") if path else ():
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _id(payload: Any, path: str | None) -> str:
    if path is None:
        return hashlib.sha256(json.dumps(payload, sort_keys=True).encode()).hexdigest()
    found = _at(payload, path)
    if type(found) not in (str, int):
        raise _fault(
            f"An item has no string or int at {path}. Set `id` to its path, or to null for the whole item."
        )
    return str(found)


def _greatest(payloads: list[Any], path: str, so_far: Any) -> Any:
    values = [_at(payload, path) for payload in payloads] + ([] if so_far is None else [so_far])
    if all(type(value) in (int, float) for value in values):
        return max(values, default=None)
    if not all(isinstance(value, str) for value in values):
        raise _fault(f"Every item needs a number at {path}, or every item a string.")
    # As text, 10 comes before 9, and a time's order depends on its offset.
    for read in (int, datetime.fromisoformat):
        with suppress(ValueError, TypeError):
            return max(values, key=read)
    return max(values)


def _fault(message: str) -> ActionError:
    return ActionError("http.listing", message)
