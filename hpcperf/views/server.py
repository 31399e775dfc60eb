"""Serving the app."""

import asyncio
import errno
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import panel as pn
from tornado.ioloop import IOLoop

import hpcperf
from hpcperf.api.handle import StorePath, handle_of
from hpcperf.api.outline import outline_of
from hpcperf.model.errors import HpcperfError
from hpcperf.views.application import app
from hpcperf.views.gate import Gate
from hpcperf.views.machine import Machine
from hpcperf.views.timeline import Timeline

_USUAL_PORT, _PORTS_TRIED = 5006, 50


def serve(
    store: StorePath, *, port: int | None = None, address: str = "127.0.0.1", prefix: str = "",
    token: str | bool = True, ready: Callable[[str], Any] = print,
) -> None:  # fmt: skip
    """Serve the app until interrupted. In a notebook, show `hpcperf.views.app(store)` instead.

    Parameters
    ----------
    store
        The store's directory, or a handle on it.
    port
        By default 5006, or the next that is free. With 0 the system chooses.
    address
        The interface to listen on.
    prefix
        The path that a proxy puts before the app and leaves in its requests. A proxy that strips it needs none.
    token
        What a browser must give. By default it is `HPCPERF_TOKEN`, or else random. False lets anyone in.
    ready
        Is given the address to open, once the server listens.
    """
    snapshots = _Snapshots(handle_of(store))
    secret = (os.environ.get("HPCPERF_TOKEN") or secrets.token_hex(24)) if token is True else token or None
    prefix = f"/{prefix.strip('/')}".rstrip("/")

    async def run() -> None:
        server = _listen(snapshots, port, address, prefix, secret is not None)
        Gate(secret).guard(server._tornado)
        host = (
            socket.gethostname() if address in ("0.0.0.0", "::", "") else f"[{address}]" if ":" in address else address
        )
        server.start()
        try:
            ready(f"http://{host}:{server.port}{prefix}/" + (f"?token={quote(secret, safe='')}" if secret else ""))
            await asyncio.Event().wait()
        finally:
            server.stop()

    # Tornado logs the address of each refused request, and so would log a mistyped token.
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    # Bokeh warns of letting in any origin, which is done only behind the token.
    logging.getLogger("bokeh.server.util").setLevel(logging.ERROR)
    _warm_up(snapshots.latest())
    with suppress(KeyboardInterrupt):
        asyncio.run(run())


class _Snapshots:
    """Pages share a handle, and with it what is kept between pictures, until something is imported."""

    def __init__(self, store: hpcperf.Store) -> None:
        self._store = store

    def latest(self) -> hpcperf.Store:
        if self._store.is_stale:
            self._store = hpcperf.open(self._store.path)
        return self._store


def _listen(snapshots: _Snapshots, port: int | None, address: str, prefix: str, has_token: bool) -> Any:
    for number in range(_USUAL_PORT, _USUAL_PORT + _PORTS_TRIED) if port is None else [port]:
        # A session is signed and comes only with a page, so the token also guards it behind any tunnel or proxy.
        origins = ["*"] if has_token else [f"{host}:{number or '*'}" for host in {"localhost", "127.0.0.1", address}]
        try:
            return pn.io.server.get_server(
                lambda: app(snapshots.latest()), port=number, address=address, prefix=prefix, title="hpcperf",
                websocket_origin=origins, loop=IOLoop.current(), sign_sessions=True, secret_key=secrets.token_bytes(32),
                use_index=False, include_headers=[], include_cookies=[],
            )  # fmt: skip
        except OSError as problem:
            if problem.errno != errno.EADDRINUSE or port is not None:
                raise HpcperfError(f"Cannot listen on {address} at port {number}: {problem.strerror}.") from None
    raise HpcperfError(f"Ports {_USUAL_PORT} to {number} are all in use. Name another with --port.")


def _warm_up(store: hpcperf.Store) -> None:
    """Load the libraries and the compiled code, and make the zoom levels, before the first page is asked for."""
    Timeline(store) if store.runs else Machine(store)
    if power := outline_of(store).metrics.get("power"):
        with suppress(HpcperfError):
            store.envelope("power", time=(power.start, power.start + (power.end - power.start) / 1000))
