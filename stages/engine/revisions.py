"""Keys for the functions that fill costly artefacts, which outlive a refactoring.

revisions.json has each one's digest and revision. Code with that digest is keyed by the revision;
any other code, such as a researcher's edit, by its own digest. `make revisions` records
new digests.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...cache.code import Code, code_of
from ...cache.fingerprint import fingerprint
from ...pipeline.plugins import is_plugin
from .run import Run

FILE = Path(__file__).with_name("revisions.json")


class Producer(NamedTuple):
    code: Code
    version: int | str  # the revision, or a digest


def producer(run: Run, function: Callable[..., object], plugin: str = "") -> Producer:
    """`plugin` is the value of the parameter that may name one."""
    entry = f"{function.__module__}:{function.__name__}"
    own, released = code_of(entry, folders=run.folders), recorded().get(entry, {})
    version = released["revision"] if own.digest == released.get("digest") else own.digest
    if not is_plugin(plugin):
        return Producer(own, version)
    version = fingerprint(version, code_of(plugin, folders=run.folders).digest)
    return Producer(code_of(entry, plugin, folders=run.folders), version)


@cache
def recorded() -> dict[str, dict[str, Any]]:
    return json.loads(FILE.read_bytes())


def with_present_digests() -> dict[str, dict[str, Any]]:
    return {entry: own | {"digest": code_of(entry).digest} for entry, own in recorded().items()}


if __name__ == "__main__":
    FILE.write_text(json.dumps(with_present_digests(), indent=2) + "\n")
