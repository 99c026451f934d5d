"""Run the service: observations, reports, predictions and metrics over HTTP."""

import argparse
import contextlib
import gc
import logging
import socket
from urllib.parse import urlsplit

from slurm_tee.errors import UserError
from slurm_tee.paths import service_dir


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        default="127.0.0.1",
        metavar="ADDRESS[:PORT]",
        help="default: %(default)s, with the port of the service's URL in tee.conf",
    )
    parser.add_argument(
        "--database",
        metavar="FILE|URL",
        help="an SQLite file, or mariadb://USER@HOST/DATABASE; put a URL that has a password in "
        "STEE_DATABASE, where ps can't show it (default: a file in the service's folder)",
    )
    parser.add_argument("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM chain")
    parser.add_argument("--tls-key", metavar="FILE", help="its key, unless in the same file")


def run(args: argparse.Namespace) -> int:
    import uvicorn

    from slurm_tee.service import site_settings
    from slurm_tee.service.app import Service
    from slurm_tee.store import Store, default_database

    if args.tls_key and not args.tls_cert:
        raise UserError("--tls-key needs --tls-cert")
    logging.basicConfig(format="stee: %(message)s")
    logging.getLogger("slurm_tee").setLevel(logging.INFO)
    settings = site_settings()
    listener = _listen(args.listen, settings["url"])
    service_dir().mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Store(args.database or default_database())) as store:
        config = uvicorn.Config(
            Service(store, service_dir(), settings["munge_socket"]).app,
            ssl_certfile=args.tls_cert,
            ssl_keyfile=args.tls_key,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=10,
        )
        try:
            config.load()
        except OSError as error:
            raise UserError(f"cannot use the certificate {args.tls_cert}: {error}") from None
        # Otherwise each batch makes the collector of garbage go through every loaded module.
        gc.freeze()
        logging.getLogger(__name__).info("listening on %s port %d", *listener.getsockname()[:2])
        uvicorn.Server(config).run([listener])
    return 0


def _listen(address: str, site_url: str) -> socket.socket:
    try:
        wanted, site = urlsplit(f"//{address}"), urlsplit(site_url)
        port = site.port or socket.getservbyname(site.scheme)
        family, *_, where = socket.getaddrinfo(
            wanted.hostname, port if wanted.port is None else wanted.port, type=socket.SOCK_STREAM
        )[0]
        return socket.create_server(where, family=family, backlog=2048)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot listen on {address}: {error}") from None
