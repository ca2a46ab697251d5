import os
import sys

import pytest
from support import call, edit, write

KERNELS = {
    "inner.py": "STEP = 1\n@compiled(inline='always')\ndef inner(x):\n    return x * 2\n",
    "outer.py": "from inner import STEP, inner\n@compiled()\ndef outer(x): return inner(x) + STEP",
}
PYTHON = f"{sys.executable} -B"


@pytest.fixture
def kernels(tmp_path):
    for name, text in KERNELS.items():
        write(tmp_path / name, "from rcnn.pipeline.hardware.compiling import compiled\n" + text)
    script = "from outer import outer; print(outer(10), len(outer.stats.cache_hits))"
    return lambda **environment: call(tmp_path, f"{PYTHON} -c '{script}'", **environment).split()


def test_a_cached_kernel_follows_the_files_that_it_uses(kernels, tmp_path):
    assert (kernels(), kernels()) == (["21", "0"], ["21", "1"])
    edit(tmp_path / "inner.py", "x * 2", "x * 3")
    assert kernels() == ["31", "0"]
    edit(tmp_path / "inner.py", "STEP = 1", "STEP = 2")
    assert kernels() == ["32", "0"]


def test_kernels_run_with_nowhere_to_cache_them(kernels, tmp_path):
    # Permissions do not hold root back, but a file in a folder's place does.
    blocked = str(write(tmp_path / "__pycache__", ""))
    for _ in range(2):
        assert kernels(HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR="") == ["21", "0"]


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core has no threads to limit")
@pytest.mark.parametrize("limit", ["1", "2"])
def test_winograd_leaves_the_thread_limit_alone(tmp_path, limit):
    script = """
import torch
from rcnn.pipeline.hardware.winograd import WinogradConv
WinogradConv(torch.nn.Conv2d(64, 64, 3, padding=1))(torch.ones(9, 64, 16, 16)).sum().backward()
print(torch.get_num_threads())
"""
    file = write(tmp_path / "step.py", script)
    assert (
        call(tmp_path, f"{PYTHON} {file}", OMP_NUM_THREADS=limit, NUMBA_NUM_THREADS="5")
        == f"{limit}\n"
    )
