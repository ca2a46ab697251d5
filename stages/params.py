"""Every parameter, with its default and its valid range. The defaults are the paper's."""

import copy
import difflib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, reduce
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from ..pipeline.errors import RcnnError, listed, raise_all
from ..pipeline.features.spec import WarpMode
from ..pipeline.heads.spec import Imbalance
from ..pipeline.plugins import PLUGIN_NAME, Seam, is_plugin

IN_KEYS = False  # The values are in the keys, so this file must hold only data and its checks.

# The keys that may name a plug-in. Each one's group has its `options`.
PLUGIN_KEYS: dict[str, Seam] = {
    "proposals.method": "proposer",
    "backbone.name": "backbone",
    "detect.suppression": "suppression",
}

# The groups that each method reads, beside those that all do.
_COMMON = ("method", "data", "backbone", "detect", "evaluate")
_GROUPS = {
    "rcnn": ("proposals", "warp", "finetune", "features", "svm", "regression"),
    "spp": ("proposals", "maps", "svm", "regression"),
    "fast": ("proposals", "maps", "train", "regions"),
    "faster": ("maps", "train", "regions", "rpn"),
    "yolo": ("maps", "train"),
    "focal": ("maps", "train", "dense"),
}
METHODS = tuple(_GROUPS)
_PRETRAINED_RATE_FACTOR = 0.02


def _or_plugin(*ours: str) -> AfterValidator:
    """One of `ours`, or without them any plain name; or a plug-in."""

    def check(name: str) -> str:
        if name in ours or PLUGIN_NAME.fullmatch(name) or not (ours or is_plugin(name)):
            return name
        choices = ", ".join(ours) or "a plain name"
        raise ValueError(f"{name!r} should be {choices} or a plug-in's module:name")

    return AfterValidator(check)


Options = dict[str, JsonValue]
Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, Field(min_length=1)]


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Method(Group):
    name: Literal["rcnn", "spp", "fast", "faster", "yolo", "focal"] = "rcnn"


class Data(Group):
    path: Text = "data/VOCdevkit/VOC2007"
    train_split: Text | None = None
    test_split: Text | None = None
    max_train_images: Count | None = None
    max_test_images: Count | None = None


class Proposals(Group):
    method: Annotated[str, _or_plugin("selective", "opencv", "file", "rpn")] = "selective"
    max_boxes: Count | None = None
    max_train_boxes: Count | None = None
    keep: Literal["auto", "first", "by_shape"] = "auto"
    working_size: Annotated[int, Field(ge=32, le=4000)] = 500
    min_side: Count = 20
    seed: Natural = 0
    file: Text | None = None
    layout: Literal["rcnn", "fast_rcnn", "half_open"] | None = None
    options: Options = {}

    @model_validator(mode="after")
    def _file_goes_with_its_method(self) -> Self:
        if self.method == "rpn":
            if self.file is None or self.layout is not None:
                raise ValueError("method=rpn takes a model of `faster` as its file, and no layout")
        elif {self.file is not None, self.layout is not None} != {self.method == "file"}:
            raise ValueError("method=file, file and layout go together: set all three or none")
        return self


class Backbone(Group):
    name: Annotated[Text, _or_plugin()] = "alexnet"
    weights: Text | None = None
    precision: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    options: Options = {}


class Warp(Group):
    size: Annotated[int, Field(ge=32, le=1024)] | None = None
    context: Natural = 16
    mode: WarpMode = "warp"


class Finetune(Group):
    iterations: Natural = 70_000
    scope: Literal["network", "head"] = "network"
    width: Annotated[int, Field(ge=8, le=4096)] | None = None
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


class Maps(Group):
    size: Annotated[int, Field(ge=64, le=2048)] | None = None


class Train(Group):
    scope: Literal["head", "network"] = "head"
    epochs: Count | None = None
    batch_size: Count = 4
    learning_rate: Positive = 0.0015
    pretrained_rate_factor: Positive = _PRETRAINED_RATE_FACTOR
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    width: Annotated[int, Field(ge=8, le=2048)] = 192
    mirror: bool = True
    seed: Natural = 0

    @model_validator(mode="after")
    def _pretrained_layers_train(self) -> Self:
        if self.scope == "head" and self.pretrained_rate_factor != _PRETRAINED_RATE_FACTOR:
            raise ValueError("pretrained_rate_factor has no effect unless scope is network")
        return self


class Regions(Group):
    positive_iou: PositiveFraction = 0.5
    per_image: Annotated[int, Field(ge=4)] = 64
    foreground_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.25


class Rpn(Group):
    positive_iou: PositiveFraction = 0.7
    negative_iou: PositiveFraction = 0.3
    nms_iou: Fraction = 0.7
    max_boxes: Count = 100

    @model_validator(mode="after")
    def _thresholds_are_in_order(self) -> Self:
        if self.negative_iou > self.positive_iou:
            raise ValueError("negative_iou should not be above positive_iou")
        return self


class Dense(Group):
    imbalance: Imbalance = "focal"
    gamma: Annotated[float, Field(ge=0)] = 2.0
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.25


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
    suppression: Annotated[str, _or_plugin("greedy")] = "greedy"
    options: Options = {}
    calibrate: bool = True


class Evaluate(Group):
    match_iou: PositiveFraction = 0.5
    metric: Literal["auto", "11point", "area", "coco"] = "auto"
    split: Literal["test", "validation", "calibration"] = "test"


class Params(Group):
    method: Method = Method()
    data: Data = Data()
    proposals: Proposals = Proposals()
    backbone: Backbone = Backbone()
    warp: Warp = Warp()
    finetune: Finetune = Finetune()
    features: Features = Features()
    maps: Maps = Maps()
    train: Train = Train()
    regions: Regions = Regions()
    rpn: Rpn = Rpn()
    dense: Dense = Dense()
    svm: Svm = Svm()
    regression: Regression = Regression()
    detect: Detect = Detect()
    evaluate: Evaluate = Evaluate()

    @model_validator(mode="after")
    def _every_key_applies(self) -> Self:
        groups = [(name, group) for name, group in self if name in self.model_fields_set]
        given = [f"{name}.{key}" for name, group in groups for key in group.model_fields_set]
        if strays := sorted(set(given) - set(self.keys)):
            raise ValueError(f"{listed(strays)}: not read by the method {self.method.name}")
        return self

    @model_validator(mode="after")
    def _softmax_has_its_head(self) -> Self:
        has_head = self.finetune.iterations > 0 and self.features.layer == "fc7"
        if self.detect.scorer == "softmax" and not has_head:
            raise ValueError(
                "detect.scorer=softmax needs finetune.iterations above 0 and features.layer=fc7"
            )
        return self

    @model_validator(mode="after")
    def _coco_has_its_thresholds(self) -> Self:
        if self.evaluate.metric == "coco" and self.evaluate.match_iou != Evaluate().match_iou:
            raise ValueError("evaluate.match_iou has no effect with evaluate.metric=coco")
        return self

    @model_validator(mode="after")
    def _integers_make_maps(self) -> Self:
        if self.backbone.precision == "int8" and self.method.name == "rcnn":
            raise ValueError("backbone.precision=int8 is not for the method rcnn")
        return self

    @model_validator(mode="after")
    def _options_have_a_plugin(self) -> Self:
        for key in self.plugin_keys:
            if self.get(options_key(key)) and not is_plugin(name := self.get(key)):
                raise ValueError(f"{options_key(key)} are for a plug-in, but {key} is {name}")
        return self

    @classmethod
    def checked(cls, values: object, where: str = "") -> "Params":
        """Validate, with one line for each fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise_all([where + _describe(fault) for fault in error.errors()])
            raise

    @property
    def keys(self) -> list[str]:
        """Those that apply to the method."""
        return keys_of(self.method.name)

    @property
    def plugin_keys(self) -> dict[str, Seam]:
        return {key: seam for key, seam in PLUGIN_KEYS.items() if key in self.keys}

    def as_written(self) -> dict[str, dict[str, Any]]:
        """What params.yaml holds."""
        return _nested(self.flat(*self.keys))

    def get(self, key: str) -> Any:
        """The value of a dotted key."""
        if option := _option(key):
            if option[1] not in (options := self.get(option[0])):
                raise RcnnError(f"{key} is not set: give it a value in params.yaml")
            return options[option[1]]
        if key not in KEYS:
            raise RcnnError(_unknown(key))
        if key not in self.keys:
            raise RcnnError(f"{key}: not read by the method {self.method.name}")
        return reduce(getattr, key.split("."), self)

    def flat(self, *prefixes: str) -> dict[str, Any]:
        """The values of the given groups and dotted keys, by dotted key."""
        return {
            key: self.get(key)
            for key in self.keys
            if key in prefixes or key.split(".")[0] in prefixes
        }

    def changed(self, changes: Mapping[str, Any]) -> "Params":
        """Another method drops the keys that it does not read; another plug-in, the options."""
        method = changes.get("method.name")
        flat = copy.deepcopy(self.flat(*keys_of(method if method in METHODS else self.method.name)))
        for key in PLUGIN_KEYS.keys() & changes.keys() & flat.keys():
            if changes[key] != flat[key]:
                flat[options_key(key)] = {}
        for key, value in changes.items():
            if option := _option(key):
                flat.setdefault(option[0], {})[option[1]] = value
            elif key in KEYS:
                flat[key] = copy.deepcopy(value)
            else:
                raise RcnnError(_unknown(key))
        return self.checked(_nested(flat))


KEYS = [
    f"{group}.{name}"
    for group, field in Params.model_fields.items()
    for name in type(field.default).model_fields
]


@cache
def keys_of(method: str) -> list[str]:
    groups = *_COMMON, *_GROUPS[method]
    keys = [key for key in KEYS if key.partition(".")[0] in groups]
    return [key for key in keys if key != "detect.scorer" or method == "rcnn"]


def _nested(flat: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    values = defaultdict(dict)
    for key, value in flat.items():
        group, name = key.split(".")
        values[group][name] = value
    return dict(values)


def options_key(plugin_key: str) -> str:
    return f"{plugin_key.partition('.')[0]}.options"


def _option(key: str) -> tuple[str, str] | None:
    """`detect.options.sigma` as `detect.options` and `sigma`."""
    options, _, name = key.rpartition(".")
    return (options, name) if options in map(options_key, PLUGIN_KEYS) else None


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
