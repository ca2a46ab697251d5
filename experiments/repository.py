"""Setting up DVC, and git for it, without touching what a project has already."""

import logging
import shutil
import subprocess
from pathlib import Path

from ..cache.atomic import write_atomically

_AUTHOR = ("-c", "user.name=classic-rcnn", "-c", "user.email=classic-rcnn@invalid")

log = logging.getLogger(__name__)


def set_up_dvc(folder: Path, new_files: list[str]) -> None:
    """DVC's experiments need a commit, so a repository that we start gets one, of our own files."""
    if (folder / ".dvc").exists():
        return
    has_git = shutil.which("git") is not None
    # These two files are all that `dvc init` needs to make, so DVC need not be installed yet.
    files = {
        ".dvc/config": "[core]\n    analytics = false\n" + "    no_scm = True\n" * (not has_git),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    }
    for name, text in files.items():
        write_atomically(folder / name, text)
    if has_git and not _is_under_git(folder):
        ours = [*new_files, *files]
        steps = (
            ["init"],
            ["add", "--force", "--", *ours],
            [*_AUTHOR, "commit", "--no-gpg-sign", "-m", "Start a classic-rcnn workspace", *ours],
        )
        if not all(_git(folder, *step) for step in steps):
            log.warning("Could not make a first git commit in %s, which `dvc exp` needs.", folder)


def _is_under_git(folder: Path) -> bool:
    """A repository further up does not count if it ignores the whole folder."""
    if (folder / ".git").exists():
        return True
    is_below = any((parent / ".git").exists() for parent in folder.parents)
    return is_below and not _git(folder.parent, "check-ignore", "--", f"./{folder.name}")


def _git(folder: Path, *arguments: str) -> bool:
    return not subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode
