"""What Redis keeps about the fleet's secret keys; see `keyring`."""

from typing import TYPE_CHECKING, Final

from workfile_celery.store.keyring import DIGEST_KEY, FleetKeys, Key
from workfile_celery.store.keys import STORE_FORMAT
from workfile_celery.store.versioning import check_format

if TYPE_CHECKING:
    from workfile_celery.store.store import Store

_KEPT_FOR: Final = "digest_key|"


class KeyRecord:
    def __init__(self, store: "Store") -> None:
        self._store = store

    def read(self) -> FleetKeys:
        flat = self._store.command("HGETALL", self._store.keys("secret_keys"))
        fields = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
        check_format(fields.get("format", STORE_FORMAT), "The record of the secret keys")
        return FleetKeys(
            fields.get("in_use", b"").decode() or None,
            fields.get("coming", b"").decode() or None,
            {n.removeprefix(_KEPT_FOR): value for n, value in fields.items() if n.startswith(_KEPT_FOR)},
        )

    def introduce(self, key: Key, digest_key: bytes) -> None:
        self._set(key, digest_key, "coming", key.id)

    def switch_to(self, key: Key, digest_key: bytes) -> None:
        """Make the key the one with which every process encrypts."""
        self._set(key, digest_key, "in_use", key.id, "coming", "")

    def _set(self, key: Key, digest_key: bytes, *fields: str) -> None:
        kept = _KEPT_FOR + key.id, key.encrypt(digest_key, DIGEST_KEY)
        self._store.write(
            "HSET", self._store.keys("secret_keys"), "format", str(STORE_FORMAT), *kept, *fields
        )
