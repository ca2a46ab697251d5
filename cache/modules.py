"""Finding the source of a module without importing it."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from ..pipeline.errors import RcnnError
from ..pipeline.sources import PARTS, ROOT, is_unchanged
from .libraries import LIBRARIES
from .syntax import Source

IN_KEYS = False

PACKAGE = __name__.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Module:
    """There is one for each file, so each is parsed once."""

    name: str
    file: Path | None  # None for a package without an `__init__.py`
    folder: Path | None  # a package's

    @property
    def is_ours(self) -> bool:
        return self.name.partition(".")[0] == PACKAGE

    @cached_property
    def source(self) -> Source:
        if self.file:
            is_unchanged(str(self.file))  # From here on, a change is noticed.
            was_stale = _drop_stale_bytecode(self.name, self.file)
            if not self.is_ours:
                _forget_if_outdated(self.name, self.file, was_stale)
            elif was_stale and self.name in sys.modules:
                raise RcnnError(
                    f"Python ran an older form of {self.file}, now removed: start again"
                )
        return Source(self.file, self.name if self.folder else self.name.rpartition(".")[0])


@cache
def find_submodule(package: Module, name: str) -> Module | None:
    if package.folder is None or (package.name == PACKAGE and name not in PARTS):
        return None
    return _at(f"{package.name}.{name}", package.folder / name)


def find_module(name: str, folders: tuple[Path, ...], *, even_installed: bool) -> Module | None:
    """A top-level module, unless it is a library's. `folders` are where plug-ins may lie."""
    if name == PACKAGE:
        return _module(name, None, ROOT)
    if name in sys.stdlib_module_names or name in LIBRARIES or not name.isidentifier():
        return None
    try:
        spec = find_spec(name)
    except ValueError:  # It has no file, as a notebook's `__main__` has none.
        return None
    places = [] if spec is None else list(spec.submodule_search_locations or [spec.origin or ""])
    homes = [Path(place).parent for place in places]
    if any(map(_holds_libraries, homes)):
        homes = homes if even_installed else []
    else:
        homes = [*folders, *homes]
    return next(filter(None, (_at(name, home / name) for home in homes)), None)


def was_imported_unseen(name: str) -> bool:
    """Whether a module that `find_module` did not find has been imported, and is no library's."""
    return name in sys.modules and bool(find_module(name, (), even_installed=False))


def _at(name: str, path: Path) -> Module | None:
    if (path / "__init__.py").is_file():
        return _module(name, path / "__init__.py", path)
    if path.with_suffix(".py").is_file():
        return _module(name, path.with_suffix(".py"), None)
    return _module(name, None, path) if path.is_dir() else None


_module = cache(Module)


@cache
def _holds_libraries(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _drop_stale_bytecode(name: str, file: Path) -> bool:
    """Python trusts its cached bytecode after an edit that keeps the file's size and second."""
    cached = Path(cache_from_source(str(file)))
    with suppress(FileNotFoundError, NotADirectoryError, SyntaxError):
        if file.stat().st_ctime_ns >= cached.stat().st_ctime_ns:
            loader = SourceFileLoader(name, str(file))
            if loader.get_code(name) != loader.source_to_code(file.read_bytes(), str(file)):
                cached.unlink()
                return True
    return False


def _forget_if_outdated(name: str, file: Path, was_stale: bool) -> None:
    """A program may have imported a plug-in, and edited it, before we came to look."""
    if name in sys.modules and name != "__main__":
        import psutil

        if was_stale or file.stat().st_ctime > psutil.Process().create_time():
            del sys.modules[name]
