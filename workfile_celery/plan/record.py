"""The base of everything that is stored."""

import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Immutable and strict: data with a field that this release does not know is refused.

    Defaults are left out when encoding, so a new field with a default changes no existing digest.
    """
