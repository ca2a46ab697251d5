"""The small JSON files in which a workspace says what it has published and what it uses."""

import json
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict

from ...pipeline.errors import refuse_newer

FORMAT = 2


def _stays_inside(name: str) -> str:
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError("a path that leaves its folder")
    return name


# Manifests come from colleagues too, and we move and remove the files that they name.
Relative = Annotated[str, AfterValidator(_stays_inside)]


class Document(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged."""
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            content = json.loads(path.read_bytes())
            refuse_newer(path, content["format"], FORMAT)
            return cls.model_validate(content)
        return None

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"


class Uses(Document):
    """A study's manifest, and the part of every other that cleaning goes by."""

    artefacts: list[Relative]


class Claim(Uses):
    """What one workspace uses of a store."""

    workspace: str
    is_temporary: bool = False


class Causes(BaseModel):
    code: str
    params: dict[str, Any]
    files: dict[str, str | None]
    stages: dict[str, str]


class Manifest(Uses):
    """What a stage last published."""

    fingerprint: str
    causes: Causes
    outputs: dict[Relative, str]  # digests, by path below results/
    publisher: str = ""  # the digest of the code that wrote them
    networks: dict[str, str] = {}


def manifest_path(stage: str) -> Path:
    return Path("artifacts", f"{stage}.json")
