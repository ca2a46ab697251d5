"""What every stage's result has, and its form in the store."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ...cache.store import Artefact


class Record(BaseModel):
    """A subclass adds its stage's own fields: arrays, or anything that JSON can hold."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    stage: ClassVar[str]

    shards: list[str] = []  # artefacts that stay in the store, and are rebuilt if found missing
    carried: list[str] = []  # artefacts that are part of the result, and go with it through DVC
    details: dict[str, Any] = {}  # what it adds to results/details.json
    # Training on a GPU never ends twice in the same weights, so equal keys are not enough.
    # A stage that settles a network names its digest here, and later stages inherit the entry.
    networks: dict[str, str] = {}
    seconds: float = 0
    size: int = 0  # of its artefacts, in bytes

    @property
    def artefacts(self) -> list[str]:
        return [*self.carried, *self.shards]

    def to_artefact(self) -> Artefact:
        arrays = {name: value for name, value in self if isinstance(value, np.ndarray)}
        return Artefact(arrays, self.model_dump(exclude=set(arrays)))

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        return cls.model_validate(artefact.meta | artefact.arrays)
