"""Who may talk to the console, and what a browser may do with its answers."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from diploid_mesh import access

#: Everything under it needs the token. The rest is the page's own files, which hold no data.
API = "/api"

# Any port, so that an SSH tunnel works. Another name may be a stranger's, pointed at loopback.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (_refusal(scope, token) or app)(scope, receive, send_hardened)

    return guard


def _refusal(scope: Scope, token: str) -> JSONResponse | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _OUR_HOST.fullmatch(host):
        return JSONResponse({"error": "open the console at 127.0.0.1 or localhost"}, 403)
    if headers.get("origin") not in (None, f"http://{host}"):
        return JSONResponse({"error": "requests from other sites are refused"}, 403)
    if scope["path"].startswith(f"{API}/") and not access.grants(token, headers.get("authorization")):
        return JSONResponse(access.REFUSAL, 401, access.CHALLENGE)
    return None
