"""The keys that format 1 gave to costly artefacts, so that its stores go on serving.

They held a digest of that release's source files, whose code is each function's revision 1.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ...cache.fingerprint import fingerprint
from ...cache.image_file import ImageFile
from ...pipeline.features.spec import NetworkSpec
from ...pipeline.proposals.proposer import ProposerSpec

if TYPE_CHECKING:
    from ...pipeline.training.finetuning import Start

REVISION = 1

_SEARCH_CODE = "11c7d2dd97eadf3cbc0592a8"
_FINETUNE_CODE = "46d41c57f14853eb6153f6e0"
_FEATURES_CODE = "94837f4d47a3e0e228f26110"


def proposals_key(spec: ProposerSpec, images: Sequence[ImageFile]) -> str:
    settings = _without_options(spec) | {"layout": None}
    return fingerprint((_SEARCH_CODE, settings, {"proposals.file": None}), _identities(images))


def fine_tuned_alike(version: int | str, start: "Start") -> bool:
    """Revision 2 moved AlexNet's dropout. For other networks, its recipe is the release's."""
    return version == 2 and start.spec.name != "alexnet" and not start.new_width


def finetune_key(
    start: "Start",
    settings: dict[str, Any],
    images: Sequence[ImageFile],
    *boxes_and_labels: list[np.ndarray],
) -> str:
    recipe = _FINETUNE_CODE, _without_options(start.spec), settings, start.classes
    return fingerprint(recipe, start.weights, _identities(images), *boxes_and_labels)


def features_key(
    spec: NetworkSpec, weights_digest: str, images: Sequence[ImageFile], boxes: list[np.ndarray]
) -> str:
    recipe = _FEATURES_CODE, _without_options(spec), weights_digest
    return fingerprint(recipe, _identities(images), boxes)


def _without_options(spec: ProposerSpec | NetworkSpec) -> dict[str, Any]:
    return {name: value for name, value in asdict(spec).items() if name != "options"}


def _identities(images: Sequence[ImageFile]) -> list[tuple[str, str | None, bool]]:
    return [(image.id, image.digest, image.upright) for image in images]
