"""A real `workfile serve` on a free loopback port, for a `Deployment`."""

import re
import ssl

import httpx

from tests.support.waiting import wait_until
from workfile_celery.server import keys

_LIMITS = httpx.Limits(max_connections=None)
# Never used, but each client would otherwise load every certificate.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Server:
    """The deployment ends the process when it closes. `options` are further arguments of `serve`."""

    def __init__(self, deployment, *options, env=None):
        self.deployment = deployment
        self.process = deployment.start("serve", "--port", 0, *options, env=env)
        self._clients = []
        self.url = wait_until(self._address, 90, "the server to listen")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _address(self):
        assert self.process.alive(), self.process.log()
        found = re.search(r"Serving on (http://[0-9.]+:[0-9]+)[\s\"]", self.process.log())
        return found and found[1]

    def key(self, role="admin", workflows=None, name=None):
        """A new key, and its secret."""
        return keys.create(self.deployment.session.store, role, name=name, workflows=workflows)

    def client(self, role="admin", workflows=None, name=None, prefix=""):
        """An httpx client with a new key, which is its `.key`. With `role=None` it has none."""
        client = httpx.Client(
            base_url=self.url + prefix, timeout=60, trust_env=False, limits=_LIMITS, verify=_TLS
        )
        if role:
            client.key, secret = self.key(role, workflows, name)
            client.headers["Authorization"] = f"Bearer {secret}"
        self._clients.append(client)
        return client

    def api(self, role="admin", workflows=None, name=None):
        return self.client(role, workflows, name, prefix="/api/v1")

    def close(self):
        for client in self._clients:
            client.close()
        self.process.kill()
