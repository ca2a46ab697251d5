"""Each stage's result."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel

from ...pipeline.datasets.dataset import Metric
from ...pipeline.features.spec import MapSpec, NetworkSpec
from ...pipeline.heads.spec import HeadSpec
from ...pipeline.proposals.proposer import ProposerSpec
from ..engine.record import Record


class Prepared(Record):
    stage: ClassVar[str] = "prepare"

    dataset: dict[str, Any]  # as `Dataset.to_json` has it


class Proposals(Record):
    stage: ClassVar[str] = "proposals"

    kept: dict[str, list[str]]  # the shards whose first boxes go on, with the ids in each
    search: ProposerSpec  # for new images
    shape_prior: list[float] | None
    tensors: dict[str, str]  # a learned proposer's: each group's name in the store


class Network(Record):
    stage: ClassVar[str] = "finetune"

    spec: NetworkSpec
    weights: str  # their name in the store, which ends in their digest
    trunk: str  # those that make pool5: the pretrained ones, if only the head was fine-tuned
    trunk_layers: list[str]  # what is cached from their pass, since it cannot be had later
    head: str | None  # the name of the softmax, if it was fine-tuned
    grid: tuple[int, ...]  # pool5's channels, rows and columns
    mean: tuple[float, ...]
    std: tuple[float, ...]
    tensors: dict[str, list[str]]  # by layer, the names of those that it needs


class IndexEntry(BaseModel):
    ids: list[str]
    layers: dict[str, str]  # the shard of each


class FeatureIndex(Record):
    stage: ClassVar[str] = "features"

    index: list[IndexEntry]
    regions: int


class Maps(Record):
    stage: ClassVar[str] = "maps"

    spec: MapSpec
    weights: str  # the backbone's, by name in the store
    index: dict[str, list[str]]  # the ids in each shard


class Trained(Record):
    stage: ClassVar[str] = "train"

    weights: str  # by name in the store
    heads: HeadSpec
    maps: MapSpec | None = None  # if the backbone was trained too, and is among the weights


class Classifiers(Record):
    stage: ClassVar[str] = "svm"

    weights: np.ndarray
    bias: np.ndarray
    trained: np.ndarray


class Regressors(Record):
    stage: ClassVar[str] = "regression"

    weights: np.ndarray
    bias: np.ndarray


class Detected(Record):
    stage: ClassVar[str] = "detect"

    boxes: str  # Their name. They lie apart, since even an idle command reads every record.
    learned_regions: str | None = None  # their name, for a method that proposes its own


class ProposalScores(BaseModel):
    recall: float | None
    mabo: float | None
    boxes_per_image: float
    recall_by_class: dict[str, float | None]
    by_count: tuple[list[int], list[float | None]]
    by_iou: tuple[list[float], list[float | None]]


class Scores(Record):
    """None stands for a score that is undefined."""

    stage: ClassVar[str] = "evaluate"

    split: str
    images: list[str]
    metric: Metric
    map: float | None
    map_no_regression: float | None
    ap: dict[str, float | None]
    ap_no_regression: dict[str, float | None]
    why_unscored: str  # for the classes whose AP is undefined
    coco: dict[str, float | None] | None  # its twelve figures, for its metric or its datasets
    precision: list[float | None]
    proposals: ProposalScores | None  # A one-stage method has no regions.


class Section(NamedTuple):
    """A stage's own part of the report."""

    title: str
    note: str
    pictures: dict[str, Any]  # PIL images, by caption
