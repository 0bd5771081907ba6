"""One poll of a listing: its items, each with its id or its problem, and the position to go on from."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Final, Literal, TypeAlias

from workfile_celery.sdk import Context, Item, Numeral
from workfile_connectors.http import urls
from workfile_connectors.http.call import Call
from workfile_connectors.http.listing import Listing, Position, member_at
from workfile_connectors.http.pages import fault, read_pages
from workfile_connectors.http.session import Session

# A full page keeps its ETag when a second page appears, so now and then the listing is read regardless.
_MOST_CONDITIONAL_POLLS: Final = 10
# A longer row of digits is more likely to be a hexadecimal id that happens to have no letter.
_NUMBER: Final = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?")
# A time without an offset may be in any zone.
_CLOCKS_DIFFER_BY: Final = timedelta(days=1)

_Kind: TypeAlias = Literal["number", "time", "string"]


def read_listing(
    ctx: Context, call: Call, listing: Listing, cursor: Position | None
) -> tuple[list[Item[Any]], Position]:
    session, position = Session(ctx, call), cursor or Position()
    url = session.url
    if listing.since and position.since is not None:
        url = urls.with_query(url, {listing.since_param: position.since})
    etag = position.etag if position.unchanged < _MOST_CONDITIONAL_POLLS else None
    first = session.fetch(url, etag=etag)
    if etag and first.status == 304:
        return [], replace(position, unchanged=position.unchanged + 1)
    pages = read_pages(session, listing, url, first)
    payloads = pages.payloads[::-1] if listing.newest_first else pages.payloads
    values = [member_at(payload, listing.since) for payload in payloads] if listing.since else []
    kind = _kind(position.since) or _commonest_kind(values)
    items = [_item(listing, payload, kind) for payload in payloads]
    if cursor is None and len({item.id for item in items}) > 1 and all(item.problem for item in items):
        # It is the trigger that is wrong, then, and a first poll would pass over the items without a word.
        raise fault(f"No item can be used. {items[0].problem}")
    since = position.since
    if listing.since and pages.is_cut_short:
        ctx.log.warning("The listing links to a page that is not there, so `since` stays as it was.")
    elif kind:
        since = _greatest([since, *values], kind, ctx.now())
    # An ETag speaks for one page at one URL, and a new item may be on any page.
    etag = first.headers.get("etag") if pages.requests == 1 and since == position.since else None
    return items, Position(etag, 0, since)


def _item(listing: Listing, payload: Any, kind: _Kind | None) -> Item[Any]:
    problem = None
    if listing.id is not None and listing.own_id(payload) is None:
        advice = "`id` is the path that tells items apart, or null for the whole item."
        problem = f"The item has no string or int at {listing.id}. {advice}"
    elif listing.since and (kind is None or _rank(member_at(payload, listing.since), kind) is None):
        problem = f"The item needs a {kind or 'number, time or string'} at {listing.since}, for `since`."
    return Item(payload, listing.id_of(payload), problem, is_whole=True)


def _greatest(values: list[Any], kind: _Kind, now: datetime) -> Any:
    """A time far ahead does not count, for it would hide every item until then."""
    ranked = [(rank, value) for value in values if (rank := _rank(value, kind)) is not None]
    if kind == "time":
        ranked = [(rank, value) for rank, value in ranked if rank <= now + _CLOCKS_DIFFER_BY]
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _commonest_kind(values: list[Any]) -> _Kind | None:
    counts = Counter(kind for kind in map(_kind, values) if kind)
    return max(counts, key=lambda kind: (counts[kind], kind != "string"), default=None)


def _kind(value: Any) -> _Kind | None:
    kinds: tuple[_Kind, ...] = ("number", "time", "string")
    return next((kind for kind in kinds if _rank(value, kind) is not None), None)


def _rank(value: Any, kind: _Kind) -> Any:
    """Return what orders the value among those of a kind, or None if it is not one of them.

    As text, 10 would come before 9, a time's order would depend on its offset, and "n/a" would follow all.
    """
    if kind == "number":
        is_number = type(value) in (int, float, Numeral) or (type(value) is str and _NUMBER.fullmatch(value))
        return Decimal(value) if is_number and Decimal(value).is_finite() else None
    if type(value) is not str or not value or not value.isprintable():
        return None
    if kind == "string":
        return value
    with suppress(ValueError):
        moment = datetime.fromisoformat(value)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
