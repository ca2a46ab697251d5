"""Files that appear whole or not at all."""

import uuid
from pathlib import Path

PARTIAL = ".*.partial"


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Write under a temporary name, then rename. A kill leaves only a file matching `PARTIAL`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
