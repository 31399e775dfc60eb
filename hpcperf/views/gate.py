"""Lets in only those who have the token, as Jupyter does: other users of a login node can reach loopback too."""

import hmac
import secrets
from typing import Any

from tornado.httputil import HTTPHeaders, HTTPServerRequest
from tornado.routing import Matcher, Rule
from tornado.web import Application, OutputTransform, RequestHandler

from hpcperf.views.charts.parts import FONT

#: The browser itself then refuses anything from another host. Bokeh compiles its callbacks with eval.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; base-uri 'self'; form-action 'self'"
_REFUSAL = f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>hpcperf</title>
<link rel="icon" href="data:,">
<body style="font:15px {FONT};max-width:32em;margin:15vh auto"><h2>hpcperf</h2>
<p>This server needs its token. Open the address that <code>hpcperf serve</code> printed, or paste the token here.</p>
<form><input name="token" type="password" aria-label="Token" size="40" autofocus> <button>Open</button></form></html>"""


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish(_REFUSAL)


class _Strangers(Matcher):
    def __init__(self, gate: "Gate") -> None:
        self._gate = gate

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        # Bokeh's script for embedding would hand a session to any page that a signed-in browser has open.
        return None if self._gate.admits(request) and not request.path.endswith("/autoload.js") else {}


class Gate:
    def __init__(self, token: str | None) -> None:
        self._token = token
        # Cookies are shared by all ports of a host, so each server has a name of its own.
        self._cookie, self._pass = f"hpcperf-{secrets.token_hex(4)}", secrets.token_urlsafe(24)

    def _has_token(self, request: HTTPServerRequest) -> bool:
        header = request.headers.get("Authorization", "").removeprefix("token ").encode()
        given = [*request.query_arguments.get("token", []), header]
        return self._token is not None and any(hmac.compare_digest(one, self._token.encode()) for one in given)

    def admits(self, request: HTTPServerRequest) -> bool:
        cookie = request.cookies.get(self._cookie)
        has_pass = cookie is not None and hmac.compare_digest(cookie.value.encode(), self._pass.encode())
        return self._token is None or has_pass or self._has_token(request)

    def guard(self, application: Application) -> None:
        """Stand before every route: pages, scripts and the websocket."""
        gate = self

        class Headers(OutputTransform):
            def __init__(self, request: HTTPServerRequest) -> None:
                self._signs_in = gate._has_token(request)

            def transform_first_chunk(
                self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
            ) -> tuple[int, HTTPHeaders, bytes]:
                headers["Content-Security-Policy"], headers["Referrer-Policy"] = _POLICY, "no-referrer"
                if self._signs_in:
                    # With no path, it is for the folder that the browser sees, whatever a proxy makes of that.
                    headers.add("Set-Cookie", f"{gate._cookie}={gate._pass}; HttpOnly; SameSite=Lax")
                return status_code, headers, chunk

        application.add_handlers(r".*", [Rule(_Strangers(self), _Refusal)])
        application.add_transform(Headers)
