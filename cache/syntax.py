"""A Python file as its top-level definitions: what each does, and which names it uses."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from importlib.util import resolve_name
from pathlib import Path

from ..pipeline.errors import RcnnError

IN_KEYS = False

Dotted = tuple[str, ...]

_ANNOTATIONS = ("annotation", "returns")
_NO_MEANING = ("ctx", "kind", "type_comment")
_TALK = re.compile(r"print|(log|logger|logging)\.(debug|info|warning|error|exception)")
_DEFINING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Statement:
    """One statement at the top of a file. Comments, types and messages are left out of `text`."""

    def __init__(self, node: ast.stmt, package: str) -> None:
        self._node, self._package = node, package

    @cached_property
    def reading(self) -> "_Reading":
        return _Reading(self._node, self._package)

    @property
    def decorators(self) -> set[Dotted]:
        nodes = getattr(self._node, "decorator_list", ())
        return {name for node in nodes for name in _Reading(node, self._package).names}


class Source:
    def __init__(self, file: Path | None, package: str) -> None:
        self.definitions: dict[str, list[Statement]] = defaultdict(list)
        self.imports: list[tuple[str, Dotted]] = []  # the name here or "*", and what it stands for
        self.runs: list[Dotted] = []  # what importing it imports, so not that for type checkers
        self.effects: list[Statement] = []  # These do more than bind a name, so always count.
        self.in_keys = True
        try:
            tree = ast.parse(file.read_bytes() if file else "")
        except (SyntaxError, ValueError) as error:
            raise RcnnError(f"{file} is not valid Python: {error}") from None
        for node, is_run in _top_level(tree.body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports += (imported := _imported(node, package))
                self.runs += [path for _, path in imported if is_run]
            elif (names := _defined(node)) == ["IN_KEYS"]:
                self.in_keys = ast.unparse(node) != "IN_KEYS = False"
            elif names:
                for name in names:
                    self.definitions[name].append(Statement(node, package))
            elif not _is_talk(node):
                self.effects.append(Statement(node, package))


class _Reading:
    """Unlike `ast.dump` and `ast.unparse`, `text` is the same under every version of Python."""

    def __init__(self, node: ast.AST, package: str) -> None:
        self.names: set[Dotted] = set()
        self.imports: list[tuple[str, Dotted]] = []  # inside it
        self._package, self._tokens = package, []
        self._read(node)
        self.text = " ".join(self._tokens)

    def _read(self, node: ast.AST) -> None:
        tokens = self._tokens
        if dotted := _dotted(node):
            self.names.add(dotted)
            tokens.append(".".join(dotted))
        elif isinstance(node, ast.Constant):
            tokens.append(ascii(node.value))
        elif isinstance(node, ast.Raise):
            tokens.append("raise")
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self.imports += (imported := _imported(node, self._package))
            tokens.append(ascii(imported))
        elif not _is_talk(node):
            self.imports += _imported_by_call(node, self._package)
            tokens.append(f"{type(node).__name__}(")
            for field, value in ast.iter_fields(node):
                if field in _ANNOTATIONS:
                    self._read_annotation(value)
                elif field not in _NO_MEANING and not (field == "msg" and type(node) is ast.Assert):
                    self._read_field(field, value)
            tokens.append(")")

    def _read_field(self, field: str, value: object) -> None:
        if value is None or value == []:
            return
        self._tokens.append(f"{field}=")
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, ast.AST):
                self._tokens.append(ascii(item))
            else:
                self._read(item)

    def _read_annotation(self, annotation: ast.AST | None) -> None:
        """An argument's type says whose methods may be called on it, so its names count."""
        for node in ast.walk(annotation) if annotation else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.names |= {tuple(n.split(".")) for n in re.findall(r"[\w.]+", node.value)}
            elif dotted := _dotted(node):
                self.names.add(dotted)


def _top_level(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, bool]]:
    """Each statement, and whether it runs on import."""
    for node in body:
        test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
        if isinstance(node, ast.If) and test.endswith("TYPE_CHECKING"):
            yield from ((each, False) for each in node.body)
            yield from _top_level(node.orelse)
        elif test != "__name__ == '__main__'":
            yield node, True


def _defined(node: ast.stmt) -> list[str]:
    """The names that it binds, if that is all that it does."""
    if isinstance(node, _DEFINING):
        return [node.name]
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    leaves = [leaf for target in targets for leaf in getattr(target, "elts", [target])]
    names = [leaf.id for leaf in leaves if isinstance(leaf, ast.Name)]
    return names if len(names) == len(leaves) else []


def _imported(node: ast.Import | ast.ImportFrom, package: str) -> list[tuple[str, Dotted]]:
    if isinstance(node, ast.ImportFrom):
        module = _absolute("." * node.level + (node.module or ""), package)
        return [
            (each.asname or each.name, module if each.name == "*" else (*module, each.name))
            for each in node.names
        ]
    # `import a.b` binds `a`, and runs `a.b` though nothing names it.
    paths = [(each.asname, tuple(each.name.split("."))) for each in node.names]
    bound = [(name, path) if name else (path[0], path[:1]) for name, path in paths]
    return bound + [("", path) for name, path in paths if not name and len(path) > 1]


def _imported_by_call(node: ast.AST, package: str) -> list[tuple[str, Dotted]]:
    match node:
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            if _dotted(function)[-1:] in (("import_module",), ("__import__",)):
                return [("*", _absolute(name, package))]
    return []


def _absolute(module: str, package: str) -> Dotted:
    try:
        return tuple(resolve_name(module, package).split("."))
    except ImportError:  # Running it will fail too, and say why.
        return (module,)


def _dotted(node: ast.AST) -> Dotted:
    if isinstance(node, ast.Attribute) and (start := _dotted(node.value)):
        return *start, node.attr
    return (node.id,) if isinstance(node, ast.Name) else ()


def _is_talk(node: ast.AST) -> bool:
    """A docstring, or a line of logging."""
    if not isinstance(node, ast.Expr):
        return False
    if isinstance(node.value, ast.Call):
        return bool(_TALK.fullmatch(".".join(_dotted(node.value.func))))
    return isinstance(node.value, ast.Constant)
