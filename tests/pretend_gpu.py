"""A pretend CUDA or MPS device, which checks where tensors are and counts copies and waits.

Every tensor stays in the host's memory, with a note on its storage of where it pretends to be.
No CUDA or Metal kernel runs.
"""

import os
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchvision  # noqa: F401 (It inspects torch.cuda, and so must come before any pretence.)
from rcnn.pipeline.hardware import threads, transfers
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
# The host needs their result, or its shape.
_WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
_WAITING |= {"nonzero", "masked_select", "unique", "nms"}
_INDEXING = {"__getitem__", "__setitem__"}
_ABOUT_TYPES = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device"}


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", CPU)


class PretendGpu(TorchFunctionMode):
    def __init__(self, kind, cards, free_bytes):
        super().__init__()
        self.kind, self.cards, self.free_bytes = kind, cards, free_bytes
        self.counts, self.used = Counter(), set()
        self._copying = threading.local()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if name in _ABOUT_TYPES or any(each.is_meta for each in tensors):
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu"):
            return self._copy(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)
        if name == "numpy":
            return self._array(args[0], **kwargs)

        places = {place_of(each) for each in tensors if each.ndim or place_of(each) != CPU}
        if len(places) > 1 and (name not in _INDEXING or place_of(args[0]) == CPU):
            raise RuntimeError(f"{name} got tensors on {sorted(map(str, places))}")
        place = next(iter(places - {CPU}), CPU)
        if kwargs.get("device") is not None:
            place = self._checked(kwargs["device"])
            kwargs["device"] = CPU if place.type == self.kind else place
        if place.type == self.kind:
            has_mask = name in _INDEXING and any(t.dtype == torch.bool for t in tensors[1:])
            finds_rows = name == "where" and len(args) == 1
            is_upload = name in ("tensor", "as_tensor", "new_tensor") or CPU in places
            self.counts["uploads"] += is_upload
            self.counts["waits"] += is_upload or has_mask or finds_rows or name in _WAITING
        is_pinned = kwargs.pop("pin_memory", False)
        result = self._placed(function(*args, **kwargs), place)
        if is_pinned:
            result.untyped_storage().is_page_locked = True
        return result

    def record_event(self):
        """What this thread has begun to download arrives when someone waits for the event."""
        storages = vars(self._copying).pop("storages", [])

        def synchronize():
            self.counts["waits"] += 1
            for storage in storages:
                storage.is_on_its_way = False

        return SimpleNamespace(synchronize=synchronize)

    def _attribute(self, getter, tensor):
        name, place = getattr(getter.__self__, "__name__", ""), place_of(tensor)
        known = {"device": place} | {f"is_{k}": place.type == k for k in ("cpu", "cuda", "mps")}
        return known[name] if name in known else self._placed(getter(tensor), place)

    def _copy(self, tensor, *args, copy=False, **kwargs):
        device, dtype, is_async, layout = torch._C._nn._parse_to(*args, **kwargs)
        if args and torch.is_tensor(args[0]):
            device = place_of(args[0])
        here = place_of(tensor)
        there = here if device is None else self._checked(device)
        if there.type == "meta":
            return tensor.to(there)
        options = {"copy": copy or here != there, "memory_format": layout or torch.preserve_format}
        result = self._placed(tensor.to(dtype or tensor.dtype, **options), there)
        if here != there:
            assert not (is_async and self.kind == "mps"), "MPS may corrupt such a copy"
            is_pinned = there == CPU or hasattr(tensor.untyped_storage(), "is_page_locked")
            self.counts["waits"] += not (is_async and is_pinned)
            if there != CPU:
                self.counts.update(uploads=1, uploaded_bytes=tensor.nbytes)
            elif is_async:
                result.untyped_storage().is_on_its_way = True
                vars(self._copying).setdefault("storages", []).append(result.untyped_storage())
        return result

    def _array(self, tensor, force=False):
        assert not getattr(tensor.untyped_storage(), "is_on_its_way", False), "read too early"
        if place_of(tensor) == CPU:
            return tensor.numpy(force=force)
        if not force:
            raise TypeError(f"a tensor on {place_of(tensor)} is no array")
        self.counts["waits"] += 1
        return tensor.numpy(force=True).copy()

    def _checked(self, device):
        device = torch.device(device)
        if device.type != self.kind:
            return device
        if (device.index or 0) >= self.cards:
            raise RuntimeError("invalid device ordinal")
        return torch.device(self.kind, device.index or 0)

    def _placed(self, result, place):
        for tensor in filter(torch.is_tensor, tree_leaves(result) * (place.type == self.kind)):
            if self.kind == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64")
            tensor.untyped_storage().place = place
            self.used.add(str(place))
        return result


@contextmanager
def pretending(kind, cards=1, free_bytes=2**34):
    gpu = PretendGpu(kind, cards, free_bytes)
    stream = SimpleNamespace(wait_stream=lambda other: None, record_event=gpu.record_event)
    answers = {"is_available": True, "device_count": cards}
    answers |= {"get_rng_state": torch.zeros(1), "set_rng_state": None}
    answers |= {"manual_seed": None, "manual_seed_all": None}
    if kind == "cuda":
        answers |= {"is_initialized": True, "is_current_stream_capturing": False}
        answers |= {"get_device_capability": (9, 0), "get_device_name": "Pretend"}
        answers |= {"mem_get_info": (free_bytes, free_bytes), "empty_cache": None}
        answers |= {"Stream": stream, "current_stream": stream, "stream": nullcontext()}
    autocast, start = torch.autocast.__init__, threading.Thread._bootstrap_inner

    group = torch._C._group_tensors_by_device_and_dtype

    def grouped(lists, *rest):  # for the optimisers. It is written in C++, and sees the truth.
        groups = group(lists, *rest).items()
        return {(place_of(lists[0][0]), dtype): each for (_, dtype), each in groups}

    def start_with_the_gpu(thread):  # Each thread has its own modes.
        with gpu:
            start(thread)

    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(getattr(torch, kind), name, lambda *_, a=answer, **__: a, raising=False)
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        patch.setattr(torch.autocast, "__init__", lambda s, _, *a, **k: autocast(s, "cpu", *a, **k))
        patch.setattr(threading.Thread, "_bootstrap_inner", start_with_the_gpu)
        _forget()
        try:
            with gpu:
                yield gpu
        finally:
            _forget()


def _forget():
    for cached in (threads._pool, transfers.constant, transfers._copier):
        cached.cache_clear()


def in_every_worker(folder, patch, cards):
    """The processes that are started for a card pretend too. Each leaves a file in `folder`."""
    script = f"""
import os, pathlib
if os.environ.get("RCNN_DEVICE", "").startswith("cuda:"):
    from pretend_gpu import pretending
    (forever := pretending("cuda", {cards})).__enter__()
    pathlib.Path({str(folder)!r}, os.environ["RCNN_DEVICE"][-1]).touch()
"""
    (folder / "sitecustomize.py").write_text(script)
    patch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(Path(__file__).parent)]))
