"""Who may see the page, who may acknowledge, and what a browser may do with it."""

import base64
import secrets
import socket
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from rulwatch_daemon.web.config import WebConfig

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # an old figure must never pass for a new one
}


def refusal(status: int, error: str) -> Response:
    return JSONResponse({"error": error}, status)


async def guard(config: WebConfig, request: Request, answer: RequestResponseEndpoint) -> Response:
    if not _is_our_host(config, request):
        response = refusal(400, "foreign Host header; use the address that `http` names")
    elif config.token and not secrets.compare_digest(_token(request), config.token.encode()):
        response = refusal(401, "give the token as a bearer token, or as the password of any user")
        # An open page explains a changed token itself. A prompt would return at each update.
        if not {"authorization", "x-requested-with"} <= set(request.headers):
            response.headers["WWW-Authenticate"] = 'Basic realm="rulwatch"'
    else:
        response = await answer(request)
    response.headers.update(HEADERS)
    return response


def check_operator(config: WebConfig, request: Request) -> None:
    """The operator's token has a header of its own, which keeps other web sites out twice over.

    A browser adds a password or a cookie to any site's request, but never this. And it lets another
    site set such a header only if we agree beforehand (CORS), which we never do.
    """
    if not config.operator_token:
        raise HTTPException(403, "acknowledging from the page is off; set http_operator_token_file")
    given = request.headers.get("x-operator-token", "")
    if not secrets.compare_digest(given.encode(), config.operator_token.encode()):
        raise HTTPException(403, "that is not the operator's token")


def _is_our_host(config: WebConfig, request: Request) -> bool:
    """Any site can point a name of its own at us, and read the fleet through a visitor."""
    ours = {"localhost", "127.0.0.1", "::1", config.host, request.scope["server"][0]}
    if not config.is_loopback:
        ours.add(socket.gethostname().lower())
    try:
        return urlsplit("//" + request.headers.get("host", "")).hostname in ours
    except ValueError:
        return False


def _token(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.encode()
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
