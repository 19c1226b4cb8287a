"""Telling a file's format from its name or its first bytes."""

from __future__ import annotations

import re

EXTENSIONS = {
    "csv": "csv|tsv",
    "jsonl": "jsonl|ndjson",
    "json": "json",
    "parquet": "parquet|pq",
    "arrow": "arrow|arrows|feather|ipc",
    "xlsx": "xlsx|xlsm|xlsb|xls|ods",
    "npy": "npy|npz",
}
FORMATS = tuple(EXTENSIONS)
BINARY_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "xlsx": rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)",
    "npy": rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*\.npy",
}


def format_of(path: str, start: bytes) -> str | None:
    """None for text whose name does not say."""
    for name, extensions in EXTENSIONS.items():
        if re.search(rf"\.({extensions})(\.(gz|bz2|zst|zstd|lz4))?$", path, re.IGNORECASE):
            return name
    signed = (name for name, sign in BINARY_SIGNATURES.items() if re.match(sign, start, re.DOTALL))
    return next(signed, None)


def text_format_of(start: bytes) -> str:
    return "jsonl" if re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", start) else "csv"
