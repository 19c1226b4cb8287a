"""From a path or URL to its database."""

from __future__ import annotations

import os

import sqlalchemy as sa

from streamcm.errors import InputError
from streamcm.storage.sql.database import Database
from streamcm.storage.sql.postgresql import PostgreSQL
from streamcm.storage.sql.sqlite import SQLite


def open_database(location: str | os.PathLike[str], *, durable: bool = True) -> Database:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"a store is a path or a database URL, not a {type(location).__name__}")
    if not isinstance(location, str) or "://" not in location:
        return SQLite(os.fspath(location), durable)
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    kind = url and url.get_backend_name().lower()
    if url and kind == "sqlite":
        return SQLite(url.database or "", durable)
    # With a bare @ in a password, the rest of it would pass for the host, and be shown.
    if url and kind in ("postgres", "postgresql") and "@" not in (url.host or ""):
        return PostgreSQL(url)
    raise InputError(
        "a store's URL is postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with special characters percent-encoded, or sqlite:///PATH"
    )
