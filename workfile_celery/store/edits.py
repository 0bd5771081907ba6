"""A string, list or map as an edit of an earlier one, so that a value which grows is not stored again.

An edit is a list of pieces, which are joined. A map counts as the list of its members, in their order.

    ["copy", start, count]    that stretch of the earlier value
    ["edit", index, edit]     one item or member of it, itself edited
    ["new", part]             a string, list or map

The edit of a secret is a secret. Values are compared by their JSON, since Python holds `1`, `1.0` and `true`
to be equal, and a decimal to be its text.
"""

from collections.abc import Iterator
from typing import Final

import msgspec

from workfile_celery.expressions.secrecy import secret_part
from workfile_celery.plan.typed import Numeral, Typed
from workfile_celery.plan.unloaded import Unloaded
from workfile_celery.plan.values import WITHHELD, Secret, Value

# A smaller value is not worth a reference.
SMALLEST_BYTES: Final = 512
_SECRET_MARK: Final = b"\x02"
_ANCHOR: Final = 32
_MOST_SPLITS: Final = 6
# A secret is copied in whole blocks, or the size of an edit would tell how much of a guess at it was right.
_SECRET_BLOCK: Final = 64


def _printed(value: object) -> msgspec.Raw:
    if isinstance(value, Typed | Numeral):
        return msgspec.Raw(b"\x01" + _printer.encode([value.tag, value.stored()]))
    # By identity, so that what is stored never shows that two secrets of different origin are equal.
    inner = value.value if type(value) is Secret else None
    is_own_object = type(inner) in (list, dict) or (isinstance(inner, str) and len(inner) > 1)
    return msgspec.Raw(b"%b%d" % (_SECRET_MARK, id(inner if is_own_object else value)))


def _weighed(value: object) -> Value:
    if isinstance(value, Typed | Numeral):
        return value.stored()
    return value.value if type(value) is Secret else None


_printer: Final = msgspec.json.Encoder(enc_hook=_printed)
_weigher: Final = msgspec.json.Encoder(enc_hook=_weighed)
# Bytes that two values share only if they are stored alike. They hold for as long as both values live.
imprint: Final = _printer.encode


def weigh(value: object, printed: bytes | None = None) -> int:
    """Return about the size of the JSON of a value or a record, whose `imprint` the caller may have."""
    if isinstance(value, Unloaded):
        return value.size
    return len(_weigher.encode(value) if printed is None or _SECRET_MARK in printed else printed)


def resembles(new: Value, old: Value) -> bool:
    """Whether an edit may be worth looking for. It only samples the values."""
    if type(new) is not type(old):
        return False
    if type(new) is Secret:
        return resembles(new.value, old.value)
    if type(new) not in (str, list, dict) or not old:
        return False
    places = (0, len(old) // 2, len(old) - 1)
    if type(new) is str:
        return any(old[max(0, at - _ANCHOR) : at + _ANCHOR] in new for at in places)
    items = old if type(old) is list else list(old)
    return any(items[at] in new for at in places)


def edit_of(new: Value, old: Value, block: int = 1) -> Value:
    """Return the edit that makes `new` of `old`, which it `resembles`."""
    if type(new) is Secret:
        return secret_part(edit_of(new.value, old.value, _SECRET_BLOCK))
    if type(new) is str:
        return list(_text_pieces(new, old, 0, block, _MOST_SPLITS))
    return _item_pieces(new, old, block)


def edited(old: Value, edit: Value) -> Value:
    if edit is WITHHELD or old is WITHHELD:
        return WITHHELD
    if type(edit) is Secret:
        return secret_part(edited(old.value, edit.value))
    if type(old) is str:
        return "".join(old[rest[0] : rest[0] + rest[1]] if how == "copy" else rest[0] for how, *rest in edit)
    is_map = type(old) is dict
    items, made = _items(old), list[Value]()
    for how, first, *rest in edit:
        if how == "copy":
            made += items[first : first + rest[0]]
        elif how == "new":
            made += _items(first)
        elif is_map:
            made.append((items[first][0], edited(items[first][1], rest[0])))
        else:
            made.append(edited(items[first], rest[0]))
    return dict(made) if is_map else made


def _items(value: Value) -> list[Value]:
    items: list[Value] = list(value.items()) if type(value) is dict else value
    return items


def _item_pieces(new: Value, old: Value, block: int) -> list[Value]:
    kind, items, earlier = type(new), _items(new), _items(old)
    count = len(earlier)
    if count <= len(items) and imprint(items[:count]) == imprint(earlier):
        return [["copy", 0, count], *([["new", kind(items[count:])]] if count < len(items) else [])]
    prints = list(map(imprint, earlier))
    found = dict(zip(reversed(prints), range(count - 1, -1, -1), strict=True))
    names = {name: index for index, name in enumerate(old)} if kind is dict else {}
    pieces: list[Value] = []
    following = 0
    for item in items:
        printed = imprint(item)
        last: list[Value] = pieces[-1] if pieces else [None]
        index = following if following < count and prints[following] == printed else found.get(printed)
        if index is not None:
            if last[0] == "copy" and index == following:
                last[2] += 1
            else:
                pieces.append(["copy", index, 1])
            following = index + 1
            continue
        index = names.get(item[0], count) if kind is dict else following
        if index < count and weigh(item, printed) >= SMALLEST_BYTES // 4:
            pair = (item[1], earlier[index][1]) if kind is dict else (item, earlier[index])
            if resembles(*pair):
                pieces.append(["edit", index, edit_of(*pair, block)])
                following = index + 1
                continue
        if last[0] == "new":
            last[1].append(item)
        else:
            pieces.append(["new", [item]])
    return [["new", kind(piece[1])] if piece[0] == "new" else piece for piece in pieces]


def _text_pieces(new: str, old: str, offset: int, block: int, splits: int) -> Iterator[Value]:
    """Keep what the two begin and end with, and split the rest of each at a stretch that both have."""
    head = _common_length(new, old, at_end=False)
    head = max(0, head - (offset + head) % block)
    tail = _common_length(new[head:], old[head:], at_end=True)
    tail = max(0, tail - -(offset + len(old) - tail) % block)
    if head:
        yield ["copy", offset, head]
    inside, was = new[head : len(new) - tail], old[head : len(old) - tail]
    half = len(was) // 2
    at = inside.find(was[half : half + 2 * _ANCHOR]) if splits and half >= 2 * _ANCHOR else -1
    if at >= 0:
        yield from _text_pieces(inside[:at], was[:half], offset + head, block, splits - 1)
        yield from _text_pieces(inside[at:], was[half:], offset + head + half, block, splits - 1)
    elif inside:
        yield ["new", inside]
    if tail:
        yield ["copy", offset + len(old) - tail, tail]


def _common_length(left: str, right: str, *, at_end: bool) -> int:
    """By bisection, so that the characters are compared in C."""
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        if at_end:
            same = left[-middle : len(left) - low] == right[-middle : len(right) - low]
        else:
            same = left[low:middle] == right[low:middle]
        low, high = (middle, high) if same else (low, middle - 1)
    return low
