"""Freeing the disk of artefacts that nothing uses."""

import time
from pathlib import Path
from typing import NamedTuple

from ..cache.atomic import PARTIAL
from .workspace import Workspace, read_manifest

_ABANDONED_SECONDS = 3600  # A younger partial file may be another workspace's, still being written.


class Cleaned(NamedTuple):
    files: list[Path]
    size: int
    sharers: list[str]  # other workspaces whose artefacts in this store were kept


def clean(workspace: Workspace, *, dry_run: bool = False) -> Cleaned:
    """Remove the artefacts that no result or study uses, here or in a workspace that shares the
    store. Files that the store did not write are never touched."""
    store = workspace.store
    with workspace.exclusive():
        others = [path for path in store.root.glob("users/*.json") if path != workspace.claim_path]
        claims = [claim for claim in map(read_manifest, others) if claim]
        kept = workspace.in_use().union(*(claim["artefacts"] for claim in claims))
        for name in [name for name in kept if name.split("/")[1] in ("result", "plan")]:
            if store.has(name):
                kept.update(store.load(name).meta["shards"])
        files = [
            store.path(name)
            for name in store.names()
            if name not in kept and name.partition("/")[0] in workspace.run.stages
        ]
        files += [
            file
            for file in store.root.glob(f"*/*/{PARTIAL}")
            if not claims or time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
        ]
        size = sum(file.stat().st_size for file in files)
        for file in [] if dry_run else files:
            file.unlink(missing_ok=True)
    return Cleaned(files, size, [claim["workspace"] for claim in claims])
