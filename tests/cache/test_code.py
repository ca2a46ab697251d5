"""Which edits change the digest of a function's code, and which do not."""

import os
import py_compile
import sys
from itertools import count

import pytest
from rcnn.cache import modules
from rcnn.cache.code import code_of
from rcnn.cache.reach import Reach
from rcnn.pipeline import RcnnError
from rcnn.pipeline.plugins import load_plugin, make_importable
from support import edit, write

HELPERS = "LIMIT = 3\ndef helper(x):\n    return x + LIMIT\ndef unused():\n    return 1\n"


@pytest.fixture
def digest(tmp_path, monkeypatch):
    """Of `main.entry` in a made-up package, which is read as our own is."""
    numbers = count()

    def of(main, helpers=HELPERS, init=""):
        root = tmp_path / str(next(numbers))
        for name, text in {"main": main, "sub/helpers": helpers, "sub/__init__": init}.items():
            write(root / f"stages/{name}.py", text)
        monkeypatch.setattr(modules, "ROOT", root)
        return Reach(("rcnn.stages.main:entry",), ()).digest

    return of


@pytest.mark.parametrize(
    "main",
    [
        "from .sub.helpers import helper\ndef entry(): return helper(1)",
        "from rcnn.stages.sub.helpers import helper as h\ndef entry(): return h(1)",
        "import rcnn.stages.sub.helpers\ndef entry(): return rcnn.stages.sub.helpers.helper(1)",
        "import rcnn.stages.sub.helpers as h\ndef entry(): return h.helper(1)",
        "from .sub import helpers\ndef entry(): return helpers.helper(1)",
        "from .sub import helpers\ndef entry(): return getattr(helpers, 'helper')(1)",
        "from .sub import exported\ndef entry(): return exported(1)",
        "from .sub.helpers import *\ndef entry(): return helper(1)",
        "def entry():\n    from .sub.helpers import helper\n    return helper(1)",
        "from importlib import *\nentry = lambda: import_module('.sub.helpers', __package__)",
        "try:\n    from .sub.helpers import helper\nexcept ImportError: pass\nentry = helper",
        "from .sub.helpers import helper\nclass A:\n    f = helper\ndef entry(a: 'A'): a.f()",
        "from .sub.helpers import helper\nT = {}\nT['a'] = helper\ndef entry(): return T['a'](1)",
        "from .sub.helpers import helper\nT = []\ndef enter(f): T.append(f)\n"
        "@enter\ndef f(): return helper(1)\ndef entry(): return T[0]()",
    ],
)
def test_code_counts_however_it_is_reached(digest, main):
    init = "from .helpers import helper as exported"
    assert digest(main, init=init) != digest(main, HELPERS.replace("= 3", "= 4"), init)


def test_what_an_import_does_by_itself_counts(digest):
    main = "from .sub.helpers import helper\ndef entry(): return helper(1)"
    assert digest(main) != digest(main, init="import numpy\nnumpy.seterr(all='ignore')")
    unused, effect = main.replace("helper(1)", "1"), HELPERS + "numpy.pi = 3"
    assert digest(unused) != digest(unused, effect)
    for_types = f"if TYPE_CHECKING:\n    {unused}"
    assert digest(for_types) == digest(for_types, effect)
    assert digest("from a import f\nentry = f") != digest("from b import f\nentry = f")


def test_words_types_and_unused_code_do_not_count(digest):
    plain = """from .sub.helpers import helper
def entry(x):
    assert x, 'a'
    if x < 0:
        raise ValueError('negative')
    return helper(x)+1
"""
    told = """'Doc.'
import logging
from .sub.helpers import helper, unused

def entry(x: int) -> int:
    'Why.'
    assert x, 'b'
    if x < 0:
        raise ValueError(f'{x} is below zero')
    log.info('adding %d', x)
    return (helper(x) + 1)  # note
"""
    assert digest(plain) == digest(told, HELPERS.replace("return 1", "return 2"))
    assert digest(plain) != digest(plain.replace("x < 0", "x <= 0"))


def test_a_variable_called_log_is_no_logger(digest):
    main = "def entry(log):\n    log.clip(0, 1, out=log)"
    assert digest(main) != digest(main.replace("1", "2"))


def test_a_module_can_stay_out(digest):
    main, out = "from .sub.helpers import helper\nentry = helper", "IN_KEYS = False\n" + HELPERS
    assert digest(main, out) == digest(main, out.replace("= 3", "= 4"))


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A module's name, and its file, which imports another."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    name = f"plugin_{tmp_path.name}"
    write(tmp_path / f"{name}.py", f"from {name}_part import K\ndef make(): return K\n")
    return name, write(tmp_path / f"{name}_part.py", "K = 1\n")


def test_source_that_changes_under_a_process_stops_it_even_if_it_is_put_back(plugin, tmp_path):
    name, part = plugin
    code, stat = code_of(f"{name}:make", folders=(tmp_path,)), part.stat()
    code.verify()
    while part.stat().st_ctime_ns == stat.st_ctime_ns:  # The file clock ticks in milliseconds.
        edit(part, "1", "2")
        edit(part, "2", "1")
        os.utime(part, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(RcnnError, match=r"_part\.py changed while Python was running"):
        code.verify()


def test_a_plugin_that_was_imported_before_its_edit_is_imported_again(plugin, tmp_path):
    name, part = plugin
    make_importable([tmp_path])
    assert load_plugin(f"{name}:make", {}, "backbone")() == 1
    edit(part, "1", "2")
    code_of(f"{name}:make", folders=(tmp_path,)).verify()
    assert load_plugin(f"{name}:make", {}, "backbone")() == 2


def test_bytecode_that_missed_an_edit_is_not_run(plugin, tmp_path):
    name, part = plugin
    stat = part.stat()
    py_compile.compile(part, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    edit(part, "1", "2")
    os.utime(part, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    code_of(f"{name}:make", folders=(tmp_path,))
    make_importable([tmp_path])
    assert load_plugin(f"{name}:make", {}, "backbone")() == 2


def test_a_module_from_a_folder_that_the_plugin_adds_is_refused(plugin, tmp_path):
    name, part = plugin
    part.rename(write(tmp_path / "lib" / part.name, ""))
    edit(tmp_path / f"{name}.py", "from", f"import sys; sys.path.append(r'{tmp_path}/lib')\nfrom")
    code = code_of(f"{name}:make", folders=(tmp_path,))
    make_importable([tmp_path])
    load_plugin(f"{name}:make", {}, "backbone")
    with pytest.raises(RcnnError, match="_part: imported from a folder that was added"):
        code.verify()


def test_another_workspaces_plugin_of_the_same_name_is_never_used(plugin, tmp_path):
    name, _ = plugin
    code_of(f"{name}:make", folders=(tmp_path,))
    make_importable([tmp_path])
    load_plugin(f"{name}:make", {}, "backbone")
    other = write(tmp_path / f"other/{name}.py", "def make(): return 0\n")
    code = code_of(f"{name}:make", folders=(other.parent,))
    make_importable([other.parent])
    load_plugin(f"{name}:make", {}, "backbone")
    with pytest.raises(RcnnError, match="is hidden by"):
        code.verify()
