"""Opens a database and brings its schema up to date."""

import os
import sqlite3
from pathlib import Path

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sa

from slurm_tee.errors import UserError


def open_database(location: str) -> sa.Engine:
    """`location` is the path of an SQLite file, or mariadb://USER:PASSWORD@HOST/DATABASE."""
    try:
        engine = _mariadb(location) if "://" in location else _sqlite(Path(location))
        with engine.begin() as connection:
            config = alembic.config.Config(attributes={"connection": connection})
            config.set_main_option("script_location", "slurm_tee.store:migrations")
            alembic.command.upgrade(config, "head")
    except sa.exc.DBAPIError as error:
        raise UserError(f"cannot open the database {engine.url}: {error.orig}") from None
    except alembic.util.CommandError as error:
        raise UserError(f"{engine.url} was written by a later release ({error})") from None
    return engine


def _sqlite(path: Path) -> sa.Engine:
    # It holds every user's jobs. SQLite gives its journal the same mode.
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        # A node deletes its copy once we have answered, so a commit must survive a power cut.
        connection.execute("PRAGMA synchronous=FULL")
        # Python's driver would run a migration's statements outside any transaction.
        connection.isolation_level = None

    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _mariadb(location: str) -> sa.Engine:
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("mariadb", "mysql"):
        raise UserError("a database is a file's path, or mariadb://USER:PASSWORD@HOST/DATABASE")
    try:
        return sa.create_engine(
            url.set(drivername="mysql+pymysql").update_query_dict({"charset": "utf8mb4"}),
            pool_pre_ping=True,
        )
    except ModuleNotFoundError:
        raise UserError("MariaDB needs the Python package PyMySQL; install it") from None
