"""Freeing the disk of artefacts that nothing uses."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from ...cache.atomic import PARTIAL
from ...cache.fingerprint import LENGTH
from ...cache.store import MissingArtefact, Store, kind_of
from ...pipeline.errors import RcnnError
from .manifests import Claim, Uses
from .workspace import Workspace

_ABANDONED_SECONDS = 3600  # A younger partial file may be another workspace's, still being written.


class Cleaned(NamedTuple):
    files: list[Path]
    size: int
    notes: list[str]  # what was kept, and why


def clean(workspace: Workspace, *, dry_run: bool = False, unfinished: bool = False) -> Cleaned:
    """Remove the artefacts that no result or study uses, here or in a workspace that shares the
    store. Those of runs, studies and experiments that have not ended go only with `unfinished`.
    Files that the store did not write are never touched."""
    store = Store(workspace.store.root)
    with workspace.exclusive():
        # Listed first: what another command writes from now on is no candidate.
        owners = "run", *workspace.run.stages, *workspace.run.other_stages
        ours = [name for name in store.names() if name.partition("/")[0] in owners]
        try:
            claims, expired = _other_claims(workspace)
            _require_known_uses(workspace)
        except RcnnError as error:
            return Cleaned([], 0, [f"Kept everything, not knowing what is in use: {error}"])

        used = workspace.in_use()
        if unfinished:  # Even that of the present parameters.
            used -= set(map(workspace.run.plan_name, workspace.run.stages))
        used = _with_their_parts(store, used.union(*(claim.artefacts for claim in claims)))
        plans = [] if unfinished else [name for name in store.names() if kind_of(name) == "plan"]
        pending = _with_their_parts(store, plans) - used
        files = [store.path(name) for name in ours if name not in used and name not in pending]
        files += [
            file
            for file in store.root.glob(f"*/*/{PARTIAL}")
            if not claims or time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
        ]
        size = _size(files)
        for file in [] if dry_run else [*files, *expired]:
            file.unlink(missing_ok=True)

    notes = [f"Kept what {claim.workspace} uses in this store." for claim in claims]
    if waiting := _size(store.path(name) for name in pending if kind_of(name) != "plan"):
        notes.append(f"Kept {decimal(waiting)} of unfinished work; --unfinished removes that too.")
    return Cleaned(files, size, notes)


def _other_claims(workspace: Workspace) -> tuple[list[Claim], list[Path]]:
    """Those that hold, and the files of those of DVC's experiments that have ended."""
    claims, expired = [], []
    for path in workspace.claim_path.parent.glob("*.json"):
        if path != workspace.claim_path and (path.stem == "owner" or len(path.stem) == LENGTH):
            if not (claim := Claim.read(path)):
                raise RcnnError(f"{path} is damaged; run its workspace, or remove it")
            if claim.is_temporary and not Path(claim.workspace).exists():
                expired.append(path)
            else:
                claims.append(claim)
    return claims, expired


def _require_known_uses(workspace: Workspace) -> None:
    for stage in workspace.run.stages:
        workspace.run.key(stage)
    for path in workspace.manifest_files():
        if not Uses.read(path):
            raise RcnnError(f"{path} is damaged; run it again, or remove it")


def _with_their_parts(store: Store, names: Iterable[str]) -> set[str]:
    """`names`, and all that the plans and results among them name in turn."""
    found = set(names)
    # A stage saves its result and then drops its plan, so reading in this order misses neither.
    for kind in ("plan", "result"):
        for name in [name for name in found if f"/{kind}/" in name]:
            with suppress(MissingArtefact):
                meta = store.load(name).meta
                found.update(meta["shards"], meta.get("carried", ()))
    return found


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())
