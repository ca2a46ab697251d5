"""Plug-ins: a user's function, named as `module:name`, in the place of one of ours."""

import importlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from .errors import RcnnError, listed, reason

IN_KEYS = False  # It only finds a plug-in, whose own code and options are in the keys.

Options = Mapping[str, Any]
Seam = Literal["proposer", "backbone", "suppression"]

# How many arguments we pass before its options: an image; none; boxes, scores and a threshold.
_ARGUMENTS: dict[Seam, int] = {"proposer": 1, "backbone": 0, "suppression": 3}

PLUGIN_NAME = re.compile(r"\w+(\.\w+)*:\w+")


def is_plugin(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def make_importable(folders: Iterable[Path]) -> None:
    """They come last, so that no file in them hides a library."""
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    importlib.invalidate_caches()


def load_plugin(name: str, options: Options, seam: Seam) -> Callable[..., Any]:
    """The function with its `options` filled in."""
    function = _function(name)
    try:
        inspect.signature(function).bind(*[None] * _ARGUMENTS[seam], **options)
    except TypeError as error:
        known = listed(list(default_options(name, seam))) or "none"
        raise RcnnError(
            f"{name} cannot be called as a {seam} plug-in: {error}. Its default options: {known}"
        ) from None
    return partial(function, **options)


def default_options(name: str, seam: Seam) -> dict[str, Any]:
    """The defaults that params.yaml can hold."""
    parameters = list(inspect.signature(_function(name)).parameters.values())[_ARGUMENTS[seam] :]
    plain = [p for p in parameters if isinstance(p.default, int | float | str | None)]
    return {
        p.name: p.default
        for p in plain
        if not isinstance(p.default, float) or math.isfinite(p.default)
    }


def _function(name: str) -> Callable[..., Any]:
    if not PLUGIN_NAME.fullmatch(name):  # Only such names are checked against a user's consent.
        raise RcnnError(f"{name!r} is neither a choice of ours nor a plug-in's module:name")
    module, _, attribute = name.partition(":")
    try:
        function = getattr(importlib.import_module(module), attribute)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == module
        hint = ". It must be installed, or lie in the workspace; to detect, in the current folder"
        message = f"cannot load the plug-in {name}: {reason(error)}{hint * is_absent}"
        raise RcnnError(message) from None
    if not callable(function):
        raise RcnnError(f"the plug-in {name} is not a function")
    return function
