"""Requests to the service: retried while it is away, with its refusals raised as our errors."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

import httpx
from pydantic import ValidationError

from opgauge.base import limits
from opgauge.base.errors import BadInput, NothingToRun, ServiceError
from opgauge.base.network import is_loopback
from opgauge.wire.api import ErrorBody

log = logging.getLogger(__name__)

_API = "/api/v1"
_PLAIN_HTTP = "OPGAUGE_ALLOW_PLAIN_HTTP"
_TRY_AGAIN = frozenset({429, 502, 503, 504})
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 2.0
_SHORTEST_TIMEOUT_S = 2.0
_TIMEOUT = httpx.Timeout(2 * limits.WAIT_SECONDS, connect=10)


class NotStored(BadInput):
    """The service has no such job, device or blob."""


class ServiceAway(ServiceError):
    """The service is out of reach, or has asked for the request again later."""


def http_client(server: str) -> httpx.Client:
    url = root_of(server)
    # A proxy from the environment would carry even a request to this host over the network.
    direct = {"http://": None} if _is_this_host(url) else None
    return httpx.Client(base_url=url, timeout=_TIMEOUT, mounts=direct)


def _is_this_host(url: httpx.URL) -> bool:
    return is_loopback(url.host) or url.host in ("0.0.0.0", "::")


def _require_encryption(url: httpx.URL) -> None:
    is_allowed = os.environ.get(_PLAIN_HTTP, "").strip().lower() in ("1", "true", "yes", "on")
    if url.scheme == "http" and not (is_allowed or _is_this_host(url)):
        raise BadInput(
            f"{shown(url)} would get the token unencrypted. Use https://, which `opgauge serve "
            f"--tls-cert` serves; or, on a network that you trust, set {_PLAIN_HTTP}=true",
            "server",
        )


def root_of(server: str) -> httpx.URL:
    try:
        url = httpx.URL(server.strip().rstrip("/").removesuffix(_API))
    except httpx.InvalidURL as error:
        raise BadInput(str(error), "server") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise BadInput("must be a URL such as http://127.0.0.1:8642", "server")
    return url


def shown(url: httpx.URL) -> str:
    """Without a proxy's password, since CI logs are public."""
    return str(url.copy_with(userinfo=b"")).rstrip("/")


class Connection:
    """Sends again what may not have arrived, so a request that must happen once says so."""

    def __init__(self, http: httpx.Client, token: str | None, patience_s: float) -> None:
        token = (token or "").strip()
        if not re.fullmatch(r"[!-~]*", token):
            raise BadInput("holds a space or a character that no token has", "token")
        if token:
            _require_encryption(http.base_url)
        self._http = http
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.patience_s = patience_s

    def send(
        self,
        method: str,
        route: str,
        *,
        params: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        body: Callable[[], bytes | Iterable[bytes]] = bytes,
        patience_s: float | None = None,
        within_s: float = math.inf,
    ) -> httpx.Response:
        """`body` is called for each attempt, because a stream can be read only once.

        Patience counts from the first failure. `within_s` counts from now, and also ends the wait
        for a service that takes the request and never answers.
        """
        patience_s = self.patience_s if patience_s is None else patience_s
        latest = time.monotonic() + within_s
        give_up_at: float | None = None
        pause = _FIRST_PAUSE_S
        while True:
            try:
                response = self._http.request(
                    method,
                    f"{_API}/{route}",
                    params={k: v for k, v in (params or {}).items() if v is not None},
                    headers=self._headers | (headers or {}),
                    content=body(),
                    timeout=_at_most(self._http.timeout, latest - time.monotonic()),
                )
            except httpx.TransportError as error:
                trouble = f"cannot be reached: {str(error) or type(error).__name__}"
                if "CERTIFICATE_VERIFY_FAILED" in trouble:
                    trouble += "; to trust a lab's own certificate, name it in SSL_CERT_FILE"
            else:
                if response.status_code not in _TRY_AGAIN:
                    return self._accepted(response)
                trouble = _answered(response)
            if give_up_at is None:
                trying_s = min(patience_s, round(latest - time.monotonic(), 0))
                give_up_at = time.monotonic() + trying_s
                if trying_s > 0:
                    log.warning("%s %s; trying for %g s", self.name, trouble, trying_s)
            if time.monotonic() >= give_up_at:
                raise ServiceAway(f"{self.name} {trouble}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    @property
    def name(self) -> str:
        return f"the service at {shown(self._http.base_url)}"

    def _accepted(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        refusal = _refusal(response)
        if refusal and refusal.detail == response.reason_phrase:
            refusal = None  # It has no such route, so the URL is to blame and not the request.
        if response.status_code == 404 and (refusal or response.request.method == "HEAD"):
            raise NotStored(refusal.detail if refusal else "not found")
        if refusal is None or response.is_server_error:
            raise ServiceError(f"{self.name} {_answered(response)}")
        if refusal.code == "no_device":
            raise NothingToRun(refusal.detail)
        field = refusal.errors[0].field if refusal.errors else ""
        raise BadInput(refusal.detail.removeprefix(f"{field}: "), field)


def _at_most(timeout: httpx.Timeout, seconds: float) -> httpx.Timeout:
    if seconds == math.inf:
        return timeout
    seconds = max(seconds, _SHORTEST_TIMEOUT_S)
    parts = timeout.as_dict().items()
    return httpx.Timeout(**{name: min(limit or seconds, seconds) for name, limit in parts})


def _refusal(response: httpx.Response) -> ErrorBody | None:
    """None for an answer that is not ours, such as a proxy's."""
    try:
        return ErrorBody.model_validate_json(response.content)
    except ValidationError:
        return None


def _answered(response: httpx.Response) -> str:
    refusal = _refusal(response)
    moved = f" to {response.headers['location']}" if response.has_redirect_location else ""
    cause = refusal.detail if refusal else response.reason_phrase + moved
    return f"answered {response.status_code}: {cause}"
