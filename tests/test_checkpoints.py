"""A fit that is broken off goes on from its last epoch, and ends where an unbroken one does."""

import pytest
import torch
from fixtures.stopping import stopping

import concept_xai as cx
from concept_xai.methods.registry import METHODS
from concept_xai.teachers.tiny_clip import tiny_clip
from concept_xai.training.loop import lr_factor


@pytest.mark.parametrize(
    ("method", "finetune", "options"),
    [
        ("lcbm", True, {"patience": 1}),
        ("bi-ice", False, {"record": 2, "refit": True}),
        ("black-box", True, {"optimiser": "sgd", "schedule": "steps"}),
        *((method, False, {}) for method in METHODS if method not in ("lcbm", "bi-ice", "black-box")),
    ],
)
@pytest.mark.usefixtures("brief_heads")
def test_a_stop_after_every_epoch_changes_nothing(small, tmp_path, method, finetune, options):
    def fit(method, checkpoints=None):
        settings = {"finetune": finetune, "options": {**options, "clip_model": tiny_clip()}, "checkpoints": checkpoints}
        return cx.fit(small, method, teacher="clicks", backbone="tiny-birds", epochs=2 + bool(options), **settings)

    unbroken, broken, resumed, stops = fit(method), stopping(method), None, 0
    while resumed is None and stops < 9:
        try:
            resumed = fit(broken, tmp_path / "epochs")
        except KeyboardInterrupt:
            stops += 1
    assert bool(stops) == bool(unbroken.provenance.history)  # some methods have no loop
    assert resumed.provenance == unbroken.provenance and not (tmp_path / "epochs").exists()
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_the_stepped_schedule_is_torchs():
    optimiser = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 30, 0.1)
    for epoch in range(100):
        assert lr_factor("steps", (epoch + 0.5) / 100, 100) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()
