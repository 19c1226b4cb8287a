"""The path of single events, in typed Python that mypyc compiles when the package is built.

A build is filed under a digest of this source, so after an edit the source itself runs until the
package is installed again. STREAMCM_CORE=source asks for that too.
"""

import os
import zlib
from importlib.util import find_spec
from pathlib import Path

SOURCES = sorted(Path(__file__).parent.glob("[a-z]*.py"))
BUILD = f"_streamcm_core_{zlib.crc32(b''.join(map(Path.read_bytes, SOURCES))):08x}"

_build = None if os.environ.get("STREAMCM_CORE") == "source" else find_spec(BUILD)
IS_COMPILED = _build is not None
if _build is not None and __name__ != "<run_path>":
    __path__[:0] = _build.submodule_search_locations or ()
