"""What other devices need, as far as a CPU can show it."""

from pathlib import Path

import pytest
import torch
from fixtures.stopping import stopping
from torch.overrides import TorchFunctionMode

import concept_xai as cx
from concept_xai.teachers.base import resample_maps
from concept_xai.training import fingerprint


class Calls(TorchFunctionMode):
    """Notes the keywords of each call of the torch function `name`."""

    def __init__(self, name):
        super().__init__()
        self.name, self.seen = name, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") == self.name:
            self.seen.append(kwargs or {})
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(("method", "finetune"), [("lcbm", True), ("focused", False)])
def test_only_a_copy_to_cuda_is_non_blocking(small, method, finetune):
    settings = {"backbone": "tiny-birds", "finetune": finetune, "epochs": 1, "options": {"refit": False}}
    with Calls("to") as copies:
        cx.fit(small, method, teacher="clicks", device="cpu", **settings)
    assert {keywords["non_blocking"] for keywords in copies.seen if "non_blocking" in keywords} == {False}


class WithoutAntialiasing(torch.Tensor):
    """A tensor on a device that cannot antialias, as mps in torch 2.6."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if (kwargs or {}).get("antialias"):
            raise NotImplementedError
        result = super().__torch_function__(function, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if function is torch.Tensor.cpu else result


def test_maps_are_resized_where_the_device_cannot_antialias():
    maps = torch.rand(2, 3, 12, 12)
    assert torch.equal(resample_maps(maps.as_subclass(WithoutAntialiasing), 5), resample_maps(maps, 5))


def as_from_cuda(file):
    """Rewrite a checkpoint with the fused steps and the channels-last moments that a CUDA fine-tune has."""
    state = torch.load(file)
    for group in state["optimiser"]["param_groups"]:
        group["fused"] = True
    for own in state["optimiser"]["state"].values():
        own |= {name: m.contiguous(memory_format=torch.channels_last) for name, m in own.items() if m.ndim == 4}
    torch.save(state, file)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_a_fine_tune_from_cuda_goes_on_on_a_cpu_as_if_it_had_begun_there(small, monkeypatch, optimiser):
    def fit(checkpoints=None):
        settings = {"finetune": True, "epochs": 2, "device": "cpu", "options": {"optimiser": optimiser}}
        return cx.fit(small, method, backbone="tiny-birds", checkpoints=checkpoints, **settings)

    method = stopping("black-box")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fingerprint, "uses_bfloat16", lambda *_: True)  # what a recent GPU notes of its precision
        fit("epochs")
    method.__stops__["on"] = False
    as_from_cuda(*Path("epochs").glob("*.pt"))
    torch.testing.assert_close(fit("epochs").state_dict(), fit().state_dict(), rtol=0, atol=0)
