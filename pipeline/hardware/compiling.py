"""Compiled kernels, cached on disk for as long as the code that went into them stays."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.runtime.nrt import rtsys

IN_KEYS = False

F = TypeVar("F", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[F], F]:
    """`numba.njit`, with the interpreter's lock released."""

    def decorate(function: F) -> F:
        kernel: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # With no folder to write to, each process compiles anew.
            kernel._cache = _Cache(function)
        return kernel

    return decorate


class _Cache(FunctionCache):
    """Numba watches only a kernel's own file, yet bakes in kernels and constants from others."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all of its compiler. Finished code needs only its runtime."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        parts = list(_baked_in(self._py_func.__code__, self._py_func.__globals__, set()))
        return *super()._index_key(sig, codegen), hashlib.sha256(repr(parts).encode()).hexdigest()


def _baked_in(code: CodeType, scope: dict[str, Any], seen: set[CodeType]) -> Iterator[object]:
    if code in seen:
        return
    seen.add(code)
    yield code.co_code, code.co_names
    values = [scope[name] for name in code.co_names if name in scope]
    modules = [vars(value) for value in values if isinstance(value, ModuleType)]
    values += [module[name] for module in modules for name in code.co_names if name in module]
    for value in (*code.co_consts, *values):
        if isinstance(value, CodeType):
            yield from _baked_in(value, scope, seen)
        elif isinstance(value, Dispatcher):
            yield value.targetoptions, value.py_func.__defaults__
            yield from _baked_in(value.py_func.__code__, value.py_func.__globals__, seen)
        elif isinstance(value, np.ndarray | np.generic):
            yield value.dtype.str, value.tolist()
        elif isinstance(value, int | float | str | tuple):
            yield value
