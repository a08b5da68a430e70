"""Who may call: the key, and the checks that keep web pages from using a local server."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ..api import error_response
from ..settings import Access
from .page.files import is_file_path

HEALTH_PATHS = ("/health", "/v1/health")
# A link to one of these chooses a model, and so could make the server load it.
NAMES_A_MODEL = re.compile(r"/props|/slots|/v1/plans|/v1/models/.+")


class SiteGuard:
    """Refuses a page from another site, and a foreign name that resolves to loopback (DNS rebinding)."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        app = self._app
        if host and not self._host_is_allowed(host):
            message = "The Host header does not name this machine. --allow-host admits other names."
            app = error_response(scope["path"], 403, message, "foreign_host")
        elif origin is not None and not self._origin_is_allowed(origin.lower(), host):
            message = "Requests from this Origin are not allowed. --allow-origin admits other sites."
            app = error_response(scope["path"], 403, message, "foreign_origin")
        elif origin is None and _from_foreign_page(scope, headers) and not self._referred(headers, host):
            message = "Requests from another site's page are not allowed. --allow-origin admits other sites."
            app = error_response(scope["path"], 403, message, "foreign_origin")
        await app(scope, receive, send)

    def _referred(self, headers: Headers, host: str) -> bool:
        """Whether the Referer, which a page can withhold but not forge, is of an allowed origin."""
        origin = "/".join(headers.get("referer", "").lower().split("/")[:3])
        return self._origin_is_allowed(origin, host)

    def _host_is_allowed(self, host: str) -> bool:
        if not self._access.loopback or "*" in self._access.hosts:
            return True
        try:
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
            return name in ("localhost", *self._access.hosts) or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False

    def _origin_is_allowed(self, origin: str, host: str) -> bool:
        own = (f"http://{host}", f"https://{host}")
        return origin in (*own, *self._access.origins) or "*" in self._access.origins


def _from_foreign_page(scope: Scope, headers: Headers) -> bool:
    """For a request with no Origin, as a browser sends for an image, a script, a frame or a link."""
    site, mode, place = (headers.get(f"sec-fetch-{name}", "").lower() for name in ("site", "mode", "dest"))
    # A page's "cors" request to another site always has an Origin. One without is from a desktop app.
    if site not in ("cross-site", "same-site") or mode == "cors":
        return False
    follows_link = mode == "navigate" and place in ("document", "") and scope["method"] == "GET"
    return not follows_link or bool(NAMES_A_MODEL.fullmatch(scope["path"]))


class KeyGuard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._digests = [_digest(key.encode()) for key in access.api_keys]
        self._open_paths = (*HEALTH_PATHS, "/metrics") if access.open_metrics else HEALTH_PATHS
        self._page = access.page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if not self._is_open(scope["path"]) and not self._has_key(Headers(scope=scope)):
            message = "The API key is missing or wrong. Send it as a bearer token or in x-api-key."
            app = refusal = error_response(scope["path"], 401, message, "invalid_api_key")
            refusal.headers["WWW-Authenticate"] = "Bearer"
        await app(scope, receive, send)

    def _is_open(self, path: str) -> bool:
        return path in self._open_paths or (self._page and is_file_path(path))

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = [headers.get("x-api-key", ""), token if scheme.lower() == "bearer" else ""]
        # Digests are all of one length, and every pair is compared, so the time reveals nothing.
        digests = [_digest(key.strip().encode("latin-1")) for key in offered]
        return sum(hmac.compare_digest(given, known) for given in digests for known in self._digests) > 0


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
