"""Random values of a type, with all the undeclared members that the type lets data hold."""

import re

from workfile_celery.plan import types
from workfile_celery.plan.files import File
from workfile_celery.plan.typed import DateText, DecimalText, FileText, UuidText

SCALARS = {
    types.Int: [0, 1, -2, 3, 2**62],
    types.Number: [0.5, -1.5, 2, 2.0, 1e300],
    types.String: ["", "a", "12", "high", "1h"],
    types.Bool: [True, False],
    types.File: [FileText.of(File(_key="", name="a.csv", size=3, type="text/csv"))],
    types.Timestamp: ["2026-01-01T00:00:00Z", "2026-01-01T00:00:00.5Z"],
    types.Duration: ["PT0S", "PT9H", "-P1D"],
    types.Decimal: [DecimalText(text) for text in ("0", "19.90", "-2.5", "19.9", "9" * 600)],
    types.Uuid: [UuidText("123e4567-e89b-12d3-a456-426614174000")],
    types.Date: [DateText("2026-01-31"), DateText("2024-02-29")],
    types.Null: [None],
}
# The names that the tests' own objects declare, so that one object's stray member is another's field.
_STRAYS = ["a", "b", "c", "t", "12", "id", "sku", "count", "note", "fee", "base64", "content_type"]
_ODD = ["stray", 7, 0.5, True, [1, "a"], {"a": "x"}]
# Faults that depend on values, which no type rules out.
VALUE_FAULTS = re.compile(
    r"by zero|64-bit|too large|out of range|not empty|expression_cost|RE2|`format_time` failed|negative"
    r"|^The string (given to|is not a)|^The text given to `from_json`|breaks the constraint"
    r"|undeclared member.* does not fit|`\w+` failed: (the time zone|a time of day)|too long|`==` cannot mix"
)


def sample(rng, t):
    match t:
        case types.Nullable():
            return None if rng.random() < 0.4 else sample(rng, t.inner)
        case types.Either():
            return sample(rng, rng.choice(t.options))
        case types.Refined(rules={"enum": allowed}):
            return rng.choice(allowed)
        case types.Refined():
            return sample(rng, rng.choice(t.any_of or t.one_of or [t.inner]))
        case types.Enum():
            return rng.choice(t.values)
        case types.ListOf():
            return [sample(rng, t.item) for _ in range(rng.randrange(4))]
        case types.MapOf():
            return {key: sample(rng, t.value) for key in rng.sample(["a", "b", "12"], rng.randrange(3))}
        case types.Object():
            strays = [] if t.closed else [name for name in rng.sample(_STRAYS, 7) if name not in t.fields]
            given = {n: sample(rng, f.type) for n, f in t.fields.items() if f.required or rng.random() < 0.5}
            return given | {name: sample(rng, t.extra or types.JSON) for name in strays}
        case types.Json() | types.Region():
            return rng.choice([None, *_ODD])
    return rng.choice(SCALARS[type(t)])
