"""A running server, as the commands that take `--url` reach it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from ...kernels.errors import SamebitError
from .text import plain

CONNECT_SECONDS = 10


class RemoteServer:
    """It waits for an answer without limit: a model may have to load, and a long prompt takes minutes."""

    def __init__(self, url: str, key: str | None, through_proxy: bool = True) -> None:
        root = url.strip().rstrip("/").removesuffix("/v1")
        self.root = root if "://" in root else f"http://{root}"
        self._http = httpx.Client(
            headers={b"Authorization": f"Bearer {key}".encode()} if key else {},
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            trust_env=through_proxy,
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A successful response, not yet read. Leaving the block early hangs up, which cancels the work."""
        try:
            with self._http.stream(method, self.root + path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                yield response
        except (
            httpx.ConnectError,
            httpx.TimeoutException,
            httpx.UnsupportedProtocol,
            httpx.InvalidURL,
        ) as error:
            raise SamebitError(f"the server at {self.root} did not answer: {error} (see --url)") from None
        except httpx.HTTPError as error:
            raise SamebitError(f"the connection to {self.root} broke: {error}") from None

    def fetch(self, method: str, path: str, **options: Any) -> bytes:
        with self.stream(method, path, **options) as response:
            return response.read()

    def _refusal(self, response: httpx.Response) -> SamebitError:
        reason = response.reason_phrase
        with suppress(ValueError, KeyError, TypeError):
            reason = response.json()["error"]["message"]
        hint = " (see --api-key)" * (response.status_code == 401)
        return SamebitError(f"{self.root} answered {response.status_code}: {plain(str(reason))}{hint}")
