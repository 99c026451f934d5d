"""Talks to the service as the calling user. It uses the standard library only, to start fast."""

import contextlib
import http.client
import json
import pwd
import ssl
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from slurm_tee.errors import UserError
from slurm_tee.service import munge

_TIMEOUT_SECONDS = 60


class ServiceError(UserError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _tls_context(ca_file: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise ServiceError(
            f"cannot use {ca_file} ({error}); set `ca_file` in tee.conf's [service] to a PEM "
            "file that everyone can read"
        ) from None
    # As curl does: an authority from a plain `openssl req -x509` has no key usage extension.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Client:
    """One connection, never reopened: whoever gave the first receipt gets the later requests."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` is the [service] section of tee.conf."""
        self._url, self._user = settings["url"], settings["user"]
        self._munge = munge.Munge(settings["munge_socket"])
        self._connection: http.client.HTTPConnection
        url = urlsplit(self._url)
        with self._reaching():
            if url.scheme == "https":
                context = _tls_context(settings["ca_file"])
                self._connection = http.client.HTTPSConnection(
                    url.netloc, timeout=_TIMEOUT_SECONDS, context=context
                )
            else:
                self._connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_SECONDS)
            self._connection.auto_open = False
            self._connection.connect()

    def close(self) -> None:
        self._connection.close()

    def request(self, method: str, target: str, body: bytes = b"") -> bytes:
        credential = self._munge.encode(munge.request_digest(method, target.encode(), body))
        headers = {
            "Authorization": f"{munge.SCHEME} {credential}",
            "Content-Type": "application/json",
        }
        with self._reaching():
            self._connection.request(method, target, body, headers)
            response = self._connection.getresponse()
            answer = response.read()
        if response.status != http.HTTPStatus.OK:
            raise ServiceError(self._cause(response, answer), response.status)
        self._check(
            response.getheader(munge.RECEIPT_HEADER),
            munge.receipt_digest(credential, response.status, answer),
        )
        return answer

    def _check(self, receipt: str | None, digest: bytes) -> None:
        # While the service is down, any user of its host could listen on its port.
        uid, payload = self._munge.decode(receipt) if receipt else (-1, b"")
        if payload != digest:
            raise ServiceError(f"what answers at {self._url} can't prove that it is the service")
        if uid not in self._trusted_uids():
            raise ServiceError(
                f"what answers at {self._url} runs as uid {uid}, not as root or {self._user}; "
                "if it is the service, set `user` in tee.conf's [service]"
            )

    def _trusted_uids(self) -> Iterator[int]:
        yield 0
        with contextlib.suppress(KeyError):
            yield pwd.getpwnam(self._user).pw_uid

    def _cause(self, response: http.client.HTTPResponse, answer: bytes) -> str:
        try:
            detail = json.loads(answer)["detail"]
        except (ValueError, TypeError, KeyError):
            detail = f"the service at {self._url} answered with status {response.status}"
        return "".join(filter(str.isprintable, str(detail)))

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise ServiceError(
                f"cannot trust the certificate at {self._url} ({error.verify_message}); it must "
                "be current, name that host, and come from `ca_file` in tee.conf's [service]"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise ServiceError(
                f"cannot reach the service at {self._url} ({error}); is `stee serve` running?"
            ) from None
