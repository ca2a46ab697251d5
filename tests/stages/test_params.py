import re
from pathlib import Path

import pytest
from rcnn.pipeline import RcnnError
from rcnn.stages.engine.params_file import parse_settings, read_params
from rcnn.stages.graph import stages_for
from rcnn.stages.params import KEYS, METHODS, Params
from support import write


@pytest.mark.parametrize(
    "content",
    [
        "svm:\n  c: 1e-5\n",
        "svm:\r\n\r\n  c: 0.00001  # small\r\n",
        "\ufeffsvm: {c: 1.0E-05}",
        "---\nsvm:\n    c : .00001   \n",
    ],
)
def test_parameter_files_as_people_save_them(tmp_path, content):
    assert read_params(write(tmp_path / "params.yaml", content)) == Params().changed(
        {"svm.c": 1e-5}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("svm:\n  negative_iuo: 0.3", "svm.negative_iuo is not a parameter; did you mean svm.neg"),
        ("SVM:\n  c: 1", "SVM is not a parameter; did you mean svm?"),
        (
            "svm:\n  negative_iou: 30",
            "svm.negative_iou is 30, but should be less than or equal to 1",
        ),
        ("svm:\n  negative_iou: 0,3", "svm.negative_iou is '0,3'"),
        ("svm:\n  c: .nan", "svm.c is nan"),
        ("finetune:\n  iterations: 70.000", "finetune.iterations is 70.0"),
        ("finetune:\n  iterations: true", "finetune.iterations is True"),
        ("svm:\n  c: 1\n  c: 2", "line 3: found duplicate key"),
        ("svm:\n\tc: 1", "line 2"),
        ("svm: 3", "svm should hold lines of"),
        ("svm:\n  c: 1".encode("utf-16"), "save it as UTF-8"),
        ("", "is empty"),
        ("detect: {scorer: softmax}\nfinetune: {iterations: 0}", "needs finetune.iterations"),
        ("proposals: {file: a.mat}", "go together"),
        ("proposals: {method: selectiv}", "'selectiv' should be selective, opencv, file, rpn or"),
        ("backbone: {name: 'hf-hub:a/b'}", "should be a plain name or a plug-in's module:name"),
        ("train: {epochs: 3}", "train.epochs: not read by the method rcnn"),
        ("method: {name: faster}\nsvm: {c: 1}", "svm.c: not read by the method faster"),
        ("detect: {options: {sigma: 1}}", "detect.options are for a plug-in"),
    ],
)
def test_a_bad_parameter_gets_one_line_that_names_it(tmp_path, content, message):
    with pytest.raises(RcnnError, match=re.escape(message)) as raised:
        read_params(write(tmp_path / "params.yaml", content))
    assert "\n" not in str(raised.value)


def test_typed_settings():
    typed = ["svm.c=1e-5", "data.path=2007 #1: x", "warp.size=null", "finetune.mirror = false"]
    assert list(parse_settings(typed).values()) == [1e-5, "2007 #1: x", None, False]


def test_every_parameter_belongs_to_a_stage_and_is_documented():
    for params in (Params().changed({"method.name": method}) for method in METHODS):
        read = {key for stage in stages_for(params) for key in params.flat(*stage.params)}
        assert read | {"method.name"} == set(params.keys)
    page = (Path(__file__).parents[2] / "docs/parameters.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []
