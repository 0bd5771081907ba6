"""What Redis keeps about the fleet's secret keys; see `keyring`."""

from typing import TYPE_CHECKING, Final

from workfile_celery.store.keyring import FleetKeys
from workfile_celery.store.keys import STORE_FORMAT
from workfile_celery.store.versioning import check_format

if TYPE_CHECKING:
    from workfile_celery.store.store import Store

_DIGEST_KEY: Final = "digest_key|"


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
            {n.removeprefix(_DIGEST_KEY): value for n, value in fields.items() if n.startswith(_DIGEST_KEY)},
        )

    def introduce(self, id: str, digest_key: bytes) -> None:
        self._set("coming", id, _DIGEST_KEY + id, digest_key)

    def switch_to(self, id: str, digest_key: bytes) -> None:
        """Make the key the one with which every process encrypts."""
        self._set("in_use", id, "coming", "", _DIGEST_KEY + id, digest_key)

    def _set(self, *fields: str | bytes) -> None:
        self._store.write("HSET", self._store.keys("secret_keys"), "format", str(STORE_FORMAT), *fields)
