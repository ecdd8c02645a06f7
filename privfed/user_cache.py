"""Where downloads, and results of public computations, are kept between runs."""

import os
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """The folder of privfed's cache: $PRIVFED_CACHE, or the system's usual place."""
    import pooch

    return Path(os.environ.get("PRIVFED_CACHE") or pooch.os_cache("privfed"))


def keep(path: Path, content: bytes) -> None:
    """Whole or not at all. A cache that can't be written only costs time."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
