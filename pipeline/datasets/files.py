"""Finding a dataset's files."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ..errors import RcnnError, listed

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".gif", ".avif", ".heic", ".heif"),
)
YAML_SUFFIXES = (".yaml", ".yml")
_LABEL_SUFFIXES = (".xml", ".json", ".txt", ".names", ".labels", *YAML_SUFFIXES)
MAX_FILE_BYTES = 1_000_000_000
# Python marks each byte of a name that it cannot decode with a lone surrogate.
_UNDECODED = re.compile("[\udc80-\udcff]")


def dataset_folder(path: Path) -> Path:
    """The folder that holds a dataset's images, given its folder or a file that describes it."""
    if path.is_file():
        return path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    # The archives unpack to VOCdevkit/VOC2007, beside the devkit's own files.
    years = [*path.glob("VOC20[0-9][0-9]"), *path.glob("VOCdevkit/VOC20[0-9][0-9]")]
    return years[0] if len(years) == 1 else path


def is_recent_voc(folder: Path) -> bool:
    """Whether its name says VOC 2010 or later, which changed the AP."""
    years = re.findall(r"VOC_?(20\d\d)", f"{folder.name} {folder.resolve().name}", re.IGNORECASE)
    return max(map(int, years), default=0) >= 2010


def dataset_files(path: Path) -> list[str]:
    """Every file that reading the dataset at `path` may look at."""
    files = list(visible_paths(dataset_folder(path), (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES)))
    if garbled := [ascii(file) for file in files if _UNDECODED.search(file)]:
        raise RcnnError(f"{listed(garbled)}: the name is not UTF-8; rename the file")
    return files


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def composed(name: str) -> str:
    """macOS writes accented file names in another Unicode form than people type them."""
    return unicodedata.normalize("NFC", name)


def visible_files(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Every file below `folder` with one of `suffixes` in any case, in order, hidden ones aside."""
    return map(Path, visible_paths(folder, suffixes))


def visible_paths(folder: Path, suffixes: Collection[str]) -> Iterator[str]:
    """The same as text, since making a `Path` of each would slow every command on a large set."""
    endings = tuple(suffixes)
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        real = here.resolve()
        folders[:] = sorted(
            name
            for name in folders
            # A link back to a parent would never end.
            if _visible(name) and not real.is_relative_to((here / name).resolve())
        )
        for name in sorted(files):
            if _visible(name) and name.lower().endswith(endings):
                yield parent + os.sep + name


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
