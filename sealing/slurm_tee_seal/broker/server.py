"""The broker's HTTPS front."""

import json
import socket
import ssl
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.cookies import CookieError, SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from slurm_tee_seal.broker.protocol import KEY_PATH, Broker, Json
from slurm_tee_seal.errors import SealError, parsing, require

COOKIE = "kbs-session-id"
MAX_BODY = 256 * 1024
MAX_CONNECTIONS = 512
IDLE_SECONDS = 60


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: "Server"

    def _body(self) -> Any:
        with parsing("the request"):
            size = int(self.headers["Content-Length"])
            require(0 <= size <= MAX_BODY, f"the request is over {MAX_BODY // 1024} KiB")
            return json.loads(self.rfile.read(size))

    def _session(self) -> str:
        with suppress(CookieError, KeyError):
            return SimpleCookie(self.headers.get("Cookie", ""))[COOKIE].value
        return ""

    def _step(self, facts: Json, headers: dict[str, str]) -> Json:
        broker = self.server.broker
        if (self.command, self.path) == ("POST", "/kbs/v0/auth"):
            session, challenge = broker.auth(self._body())
            headers["Set-Cookie"] = f"{COOKIE}={session}"
            return challenge
        if (self.command, self.path) == ("POST", "/kbs/v0/attest"):
            return broker.attest(self._session(), self._body(), facts)
        require(self.command == "GET" and self.path.startswith(KEY_PATH), "there is no such path")
        return broker.resource(self._session(), self.path.removeprefix(KEY_PATH), facts)

    def do_GET(self) -> None:
        facts: Json = {"peer": self.client_address[0], "path": self.path[:200]}
        headers = {"Content-Type": "application/json"}
        try:
            status, answer = HTTPStatus.OK, self._step(facts, headers)
        except SealError as refusal:
            status, answer = HTTPStatus.UNAUTHORIZED, {"type": "Refused", "detail": str(refusal)}
            facts["reason"], headers["Connection"] = str(refusal), "close"
        if "Set-Cookie" not in headers:
            self.server.broker.ledger.note({"granted": status == HTTPStatus.OK} | facts)
        body = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """The ledger has it."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # an array's guests all call at once

    def __init__(self, broker: Broker, host: str, port: int) -> None:
        self.broker = broker
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.minimum_version = ssl.TLSVersion.TLSv1_3
        self._tls.num_tickets = 0
        self._tls.load_cert_chain(broker.home.credentials)
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise SealError(
                f"can't listen on {host}, port {port}: {error.strerror}; "
                "give a free address of this machine with --listen HOST:PORT"
            ) from None

    def process_request(self, request: Any, client_address: Any) -> None:
        self._places.acquire()
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """In the connection's own thread, so that a slow handshake holds up nobody else."""
        try:
            request.settimeout(IDLE_SECONDS)
            with self._tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except OSError as error:
            print(f"stee-seal: {client_address[0]}: {error}", file=sys.stderr)
        finally:
            self._places.release()
