"""Fingerprints of values."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

IN_KEYS = False

LENGTH = 24  # hex digits: 96 bits


def fingerprint(*values: object) -> str:
    """A digest of JSON values, arrays and dataclasses, the same on every machine."""
    return digest(json.dumps(values, sort_keys=True, default=_as_json).encode())


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:LENGTH]


def _as_json(value: Any) -> object:
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    content = value.ravel().view(np.uint8).data
    return value.dtype.str, value.shape, hashlib.sha256(content).hexdigest()
