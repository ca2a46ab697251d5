"""params.yaml, and `key=value` as typed on the command line."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ...pipeline.datasets.text import read_text
from ...pipeline.errors import RcnnError, reason
from ..params import Params

_MAX_BYTES = 1_000_000
_TEXT_KEYS = (
    "data.path",
    "data.train_split",
    "data.test_split",
    "proposals.file",
    "backbone.name",
    "backbone.weights",
)


def read_yaml(path: Path, *, keep_layout: bool = False) -> Any:
    """YAML 1.2, as DVC reads it: 1e-5 is a number, and a repeated key is an error."""
    try:
        return YAML(typ="rt" if keep_layout else "safe").load(read_text(path, _MAX_BYTES))
    except (YAMLError, RecursionError, ValueError) as error:  # The last is an impossible date.
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or reason(error)
        raise RcnnError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None


def yaml_text(content: object) -> str:
    yaml, file = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(content, file)
    return file.getvalue()


def read_params(path: Path) -> Params:
    if not path.is_file():
        raise RcnnError(
            f"{path} does not exist: make a workspace with `rcnn init`, or name one with -C"
        )
    if (values := read_yaml(path)) is None:
        raise RcnnError(f"{path} is empty")
    return Params.checked(values, f"{path}: ")


def parse_value(key: str, text: str) -> Any:
    """What `key: text` would mean in params.yaml, except that paths and names stay as typed."""
    if key in _TEXT_KEYS and text != "null":
        return text
    try:
        return YAML(typ="safe").load(text)
    except (YAMLError, ValueError):
        return text


def split_setting(setting: str) -> tuple[str, str]:
    key, _, text = (part.strip() for part in setting.partition("="))
    if not text:
        raise RcnnError(f"{setting!r} should look like svm.negative_iou=0.3")
    return key, text


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    return {key: parse_value(key, text) for key, text in map(split_setting, settings)}
