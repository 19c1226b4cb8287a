"""The store's tables. Any change to them, or to what their blobs hold, needs a new VERSION."""

from __future__ import annotations

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

VERSION = 2
metadata = MetaData()

# JSON by name: "version", "settings", and "shared.*" for the workers' own values.
facts = Table(
    "streamcm_facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# `progress` is JSON: the offsets, the tallies and the stream's clock.
partitions = Table(
    "streamcm_partitions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False, unique=True),
    Column("epoch", BigInteger, nullable=False),
    Column("progress", Text, nullable=False),
)

# The slices, rows and columns that occur. A value's code is its place among those of its axis.
terms = Table(
    "streamcm_terms",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("axis", Integer, nullable=False),
    Column("value", Text, nullable=False),
)

# The cells of one pane, for a block of neighbouring slices.
blocks = Table(
    "streamcm_blocks",
    metadata,
    Column("pane", BigInteger, primary_key=True, autoincrement=False),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("block", Integer, primary_key=True, autoincrement=False),
    Column("events", BigInteger, nullable=False),
    Column("sums", Text, nullable=False),
    Column("cells", LargeBinary, nullable=False),
)

# `bucket` is the partition's number and 32 bits of an id's hash; in SQLite it is the rowid.
# `due` is when a default or the horizon next concerns the row, and `part` is set only with it.
ids = Table(
    "streamcm_ids",
    metadata,
    Column(
        "bucket",
        BigInteger().with_variant(Integer, "sqlite"),
        primary_key=True,
        autoincrement=False,
    ),
    Column("records", LargeBinary, nullable=False),
    Column("part", Integer),
    Column("due", BigInteger),
)
_is_due = ids.c.due.is_not(None)
Index("streamcm_ids_due", ids.c.part, ids.c.due, sqlite_where=_is_due, postgresql_where=_is_due)

rejects = Table(
    "streamcm_rejects",
    metadata,
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("source", Text, nullable=False),
    Column("position", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("payload", LargeBinary),
)
