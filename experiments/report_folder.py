"""The folders of `rcnn evaluate --out` and `rcnn explain --out`, which may hold a user's files."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..cache.atomic import as_bytes, staged
from ..cache.fingerprint import digest
from ..pipeline.errors import RcnnError, listed

_Written = dict[str, list[str]]  # by file, the digests of what we wrote there


class ReportFolder:
    def __init__(self, folder: Path, command: str) -> None:
        self.folder, self._record = folder, folder / f".rcnn-{command}.json"

    def require_free(self, names: Iterable[str]) -> None:
        """Refuse to replace a file, unless we wrote it and nobody has edited it since."""
        written = self._written()
        present = [name for name in names if (self.folder / name).exists()]
        if not self._record.exists() and self._is_from_format_1():
            present = [name for name in present if not name.startswith(("results.", "report."))]
        if theirs := [name for name in present if not self._is_ours(name, written)]:
            raise RcnnError(
                f"{self.folder} has {listed(theirs)}, which rcnn did not write as they are now: "
                "move them, or choose another --out"
            )

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """What an earlier call wrote, and this one does not, would mislead, and so it goes."""
        self.require_free(files)
        before = self._written()
        # The last call's digests stay, in case this one is killed between its files.
        now = {k: [digest(as_bytes(v)), *before.get(k, ())[:1]] for k, v in files.items()}
        contents = {self.folder / name: content for name, content in files.items()}
        with staged({self._record: json.dumps(now), **contents}):
            for name in before.keys() - files.keys():
                if self._is_ours(name, before):
                    (self.folder / name).unlink()

    def _is_ours(self, name: str, written: _Written) -> bool:
        file = self.folder / name
        return file.is_file() and digest(file.read_bytes()) in written.get(name, ())

    def _written(self) -> _Written:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            return {
                name: list(digests)
                for name, digests in json.loads(self._record.read_bytes()).items()
                if not Path(name).anchor and ".." not in Path(name).parts
            }
        return {}

    def _is_from_format_1(self) -> bool:
        """That release kept no digests, and wrote all its files together."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            content = json.loads((self.folder / "results.json").read_bytes())
            is_later = any("ap_changes" in run for run in content["runs"])
            return content.keys() >= {"failures", "metric", "match_iou"} and not is_later
        return False
