"""Every parameter, with its default and its valid range. The defaults are the paper's."""

import difflib
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ..pipeline.errors import RcnnError, raise_all
from ..pipeline.network.spec import WarpMode

Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, Field(min_length=1)]


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Data(Group):
    path: Text = "data/VOCdevkit/VOC2007"
    train_split: Text | None = None
    test_split: Text | None = None
    max_train_images: Count | None = None
    max_test_images: Count | None = None


class Proposals(Group):
    method: Literal["selective", "opencv", "file"] = "selective"
    max_boxes: Count | None = None
    keep: Literal["auto", "first", "by_shape"] = "auto"
    working_size: Annotated[int, Field(ge=32, le=4000)] = 500
    min_side: Count = 20
    seed: Natural = 0
    file: Text | None = None
    layout: Literal["rcnn", "fast_rcnn", "half_open"] | None = None

    @model_validator(mode="after")
    def _file_goes_with_its_method(self) -> Self:
        if {self.file is not None, self.layout is not None} != {self.method == "file"}:
            raise ValueError("method=file, file and layout go together: set all three or none")
        return self

    def search_arguments(self) -> dict[str, Any]:
        """For `selective_search`, which also stands in for imported boxes on new images."""
        method = "opencv" if self.method == "opencv" else "selective"
        return {"method": method, **self.model_dump(include={"working_size", "min_side", "seed"})}


class Backbone(Group):
    name: Text = "alexnet"
    weights: Text | None = None
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"


class Warp(Group):
    size: Annotated[int, Field(ge=32, le=1024)] | None = None
    context: Natural = 16
    mode: WarpMode = "warp"


class Finetune(Group):
    iterations: Natural = 70_000
    positive_iou: PositiveFraction = 0.5
    batch_size: Annotated[int, Field(ge=4)] = 128
    foreground_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.25
    learning_rate: Positive = 0.001
    head_rate_factor: Positive = 10.0
    decay_every: PositiveFraction = 2 / 7
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 0.0005
    mirror: bool = True
    freeze_batch_norm: bool = False
    seed: Natural = 0


class Features(Group):
    layer: Literal["pool5", "fc6", "fc7"] = "fc7"


class Svm(Group):
    negative_iou: Fraction = 0.3
    c: Positive = 0.001
    positive_weight: Positive = 2.0
    passes: Count = 1
    solver: Literal["warm", "liblinear"] = "warm"


class Regression(Group):
    min_iou: Annotated[float, Field(ge=0, lt=1)] = 0.6
    penalty: Positive = 1000.0


class Detect(Group):
    scorer: Literal["svm", "softmax"] = "svm"
    nms_iou: Fraction = 0.3
    max_per_image: Count = 100
    mean_per_image: Count = 40


class Evaluate(Group):
    match_iou: PositiveFraction = 0.5
    metric: Literal["auto", "11point", "area"] = "auto"
    split: Literal["test", "validation"] = "test"


class Params(Group):
    data: Data = Data()
    proposals: Proposals = Proposals()
    backbone: Backbone = Backbone()
    warp: Warp = Warp()
    finetune: Finetune = Finetune()
    features: Features = Features()
    svm: Svm = Svm()
    regression: Regression = Regression()
    detect: Detect = Detect()
    evaluate: Evaluate = Evaluate()

    @model_validator(mode="after")
    def _softmax_has_its_head(self) -> Self:
        has_head = self.finetune.iterations > 0 and self.features.layer == "fc7"
        if self.detect.scorer == "softmax" and not has_head:
            raise ValueError(
                "detect.scorer=softmax needs finetune.iterations above 0 and features.layer=fc7"
            )
        return self

    @classmethod
    def checked(cls, values: object, where: str = "") -> "Params":
        """Validate, with one line for each fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise_all([where + _describe(fault) for fault in error.errors()])
            raise

    def get(self, key: str) -> Any:
        """The value of a dotted key."""
        if key not in KEYS:
            raise RcnnError(_unknown(key))
        return reduce(getattr, key.split("."), self)

    def flat(self, *prefixes: str) -> dict[str, Any]:
        """The values of the given groups and dotted keys, by dotted key."""
        return {key: self.get(key) for key in KEYS if {key, key.split(".")[0]} & set(prefixes)}

    def changed(self, changes: Mapping[str, Any]) -> "Params":
        values = self.model_dump()
        for key, value in changes.items():
            self.get(key)
            group, name = key.split(".")
            values[group][name] = value
        return self.checked(values)


KEYS = [f"{group}.{name}" for group, values in Params().model_dump().items() for name in values]


def _unknown(key: str) -> str:
    close = difflib.get_close_matches(key.lower(), [*KEYS, *Params.model_fields], n=1)
    return f"{key} is not a parameter" + (f"; did you mean {close[0]}?" if close else "")


def _describe(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return _unknown(key)
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    if fault["type"] == "model_type":
        return f"{key or 'the file'} should hold lines of `name: value`, not {fault['input']!r}"
    return f"{key} is {fault['input']!r}, but {fault['msg'].removeprefix('Input ')}"
