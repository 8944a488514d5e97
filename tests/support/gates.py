"""Holds a handler inside a call, which gives tests order without timing."""

from concurrent.futures import ThreadPoolExecutor

import httpx

from support.servers import wait_for


class Gate:
    """The GATED handler waits for as long as this file exists."""

    def __init__(self, path):
        self._path = path
        self._pool = ThreadPoolExecutor(40)
        path.touch()

    def __str__(self):
        return str(self._path)

    def is_entered(self):
        return self._path.with_suffix(".entered").exists()

    def hold(self, server, value="held", path="/invocations"):
        """A request that has reached the handler and stays there."""
        pending = self.send(server, path, json={"value": value, "gate": str(self)})
        wait_for(self.is_entered)
        return pending

    def send(self, server, path, method="POST", **request):
        options = {"timeout": 60, "trust_env": False, "verify": False}  # loads no roots
        return self._pool.submit(httpx.request, method, server.url + path, **(options | request))

    def open(self):
        self._path.unlink(missing_ok=True)
