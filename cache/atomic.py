"""Files that appear whole or not at all."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

IN_KEYS = False

PARTIAL = f".{'[0-9a-f]' * 32}.partial"  # the pattern of all that a kill can leave behind

Content = bytes | memoryview | str


def write_atomically(path: Path, content: Content) -> None:
    write_together({path: content})


def write_together(files: Mapping[Path, Content]) -> None:
    """None appears until all are on the disk."""
    with staged(files):
        pass


@contextmanager
def staged(files: Mapping[Path, Content]) -> Iterator[None]:
    """Write the files under temporary names, run the block, then rename them in their order."""
    partials = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in files}
    try:
        for path, content in files.items():
            with _naming(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                partials[path].write_bytes(as_bytes(content))
        yield
        for path, partial in partials.items():
            with _naming(path):
                partial.replace(path)
    finally:
        for partial in partials.values():
            if partial.parent.is_dir():
                partial.unlink(missing_ok=True)


def move_aside(folder: Path, files: Iterable[Path]) -> Path:
    """Move files below `folder` to the same places below a new `earlier-N` in it, and name that."""
    aside = next(path for n in count(1) if not (path := folder / f"earlier-{n}").exists())
    for file in files:
        move(file, aside / file.relative_to(folder))
    return aside


def move(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    file.replace(place)


def as_bytes(content: Content) -> bytes | memoryview:
    return content.encode() if isinstance(content, str) else content


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
