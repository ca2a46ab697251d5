"""All the code that a function can reach.

Starting from the function, every name that it uses is followed to its definition, through any
form of import, and so on from there. Our own files count definition by definition; a plug-in's
count whole. The search ends at installed libraries, and at modules that say `IN_KEYS = False`.
"""

from collections.abc import Iterator
from pathlib import Path

from ..pipeline.errors import RcnnError
from .fingerprint import fingerprint
from .modules import Module, find_module, find_submodule
from .syntax import Dotted, Statement

IN_KEYS = False


class Reach:
    """`entries` are functions, each as `module:name`. `folders` are where plug-ins may lie."""

    def __init__(self, entries: tuple[str, ...], folders: tuple[Path, ...]) -> None:
        self._folders = folders
        self._installed = {entry.partition(":")[0].partition(".")[0] for entry in entries}
        self._tops: dict[str, Module | None] = {}
        self.visited: set[Module] = set()
        self._imports: set[tuple[str, str, Dotted]] = set()
        self.names: set[tuple[Module, str]] = set()  # "" stands for a module's effects
        for entry in entries:
            module, _, name = entry.partition(":")
            if len(list(self._modules(tuple(module.split("."))))) <= module.count("."):
                raise RcnnError(
                    f"cannot find the Python source of {entry}: put its module in the workspace, "
                    "or install it"
                )
            self._use((*module.split("."), name))
        texts = {
            f"{module.name}:{name}": [each.reading.text for each in _statements(module, name)]
            for module, name in self.names
        }
        self.outside = [name for name, module in self._tops.items() if module is None]
        self.digest = fingerprint(entries, texts, sorted(self._imports))

    def _modules(self, path: Dotted) -> Iterator[Module]:
        """The modules that the start of a dotted path names, outermost first."""
        if path[0] not in self._tops:
            even_installed = path[0] in self._installed
            self._tops[path[0]] = find_module(path[0], self._folders, even_installed=even_installed)
        module, rest = self._tops[path[0]], list(path[1:])
        while module:
            yield module
            module = find_submodule(module, rest.pop(0)) if rest else None

    def _keyed(self, path: Dotted) -> Iterator[tuple[Module, Dotted]]:
        """Those of them that are in keys, each with the rest of the path."""
        for depth, module in enumerate(self._modules(path), start=1):
            if not module.source.in_keys:
                return
            yield module, path[depth:]

    def _use(self, path: Dotted) -> None:
        for module, rest in self._keyed(path):
            self._run(module)
            if rest:
                self._follow(module, rest, module.source.imports)
            else:  # The module itself is passed around, so any of it may be used.
                self._add_all(module)

    def _run(self, module: Module) -> None:
        """What importing it does, whether or not anything of it is used."""
        if module in self.visited:
            return
        self.visited.add(module)
        source = module.source
        if source.effects:
            self._add(module, "")
        if not module.is_ours:
            self._add_all(module)
        for name, statements in list(source.definitions.items()):
            # A decorator of ours may enter the function in a table, by which it is then called.
            if any(self._is_keyed(module, d) for each in statements for d in each.decorators):
                self._add(module, name)
        for path in source.runs:
            for imported, _ in self._keyed(path):
                self._run(imported)

    def _is_keyed(self, module: Module, dotted: Dotted) -> bool:
        paths = [path + dotted[1:] for name, path in module.source.imports if name == dotted[0]]
        homes = [(module, dotted), *(home for path in paths for home in self._keyed(path))]
        return any(rest and rest[0] in home.source.definitions for home, rest in homes)

    def _add_all(self, module: Module) -> None:
        for name in [*module.source.definitions, *dict(module.source.imports)]:
            self._follow(module, (name,), module.source.imports)

    def _add(self, module: Module, name: str) -> None:
        if (module, name) in self.names:
            return
        self.names.add((module, name))
        for reading in (each.reading for each in _statements(module, name)):
            for alias, path in reading.imports:
                # An effect's imports are the module's, and may be used anywhere in it.
                if alias == "*" or not name:
                    self._use(path)
                for imported, _ in self._keyed(path):
                    self._run(imported)
            for dotted in reading.names:
                self._follow(module, dotted, [*module.source.imports, *reading.imports])

    def _follow(self, module: Module, dotted: Dotted, imports: list[tuple[str, Dotted]]) -> None:
        """From a name as `module` spells it to its definitions."""
        if dotted[0] in module.source.definitions:
            self._add(module, dotted[0])
        for alias, path in imports:
            if alias in (dotted[0], "*"):
                target = path + (dotted[1:] if alias == dotted[0] else dotted)
                if (module.name, alias, target) not in self._imports:
                    self._imports.add((module.name, alias, target))
                    self._use(target)


def _statements(module: Module, name: str) -> list[Statement]:
    return module.source.definitions[name] if name else module.source.effects
