"""An ONNX file gives what `explain` gives, or is not written."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import ExifTags, Image
from test_backbones import FAMILIES
from torch import nn

import concept_xai as cx
from concept_xai.backbones.sources import load_backbone
from concept_xai.cli.parser import main
from concept_xai.data.dataset import Concept
from concept_xai.data.geometry import View
from concept_xai.data.images import open_photo
from concept_xai.datasets.leaves_and_cells import leaves_folder
from concept_xai.exporting import onnx_file
from concept_xai.methods.registry import METHODS
from concept_xai.training.view_choice import ViewChoice

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored"
LEAVES = STORED / "format-5-findings/focused"
RECIPE, REGIONS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sharing.md").read_text(encoding="utf-8"), re.DOTALL)


def metadata(file):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}


def assert_agrees(model, file):
    bird = open_photo(STORED / "bird.png")
    photos = [bird.rotate(25 * turn) for turn in range(5)]
    session, found = onnxruntime.InferenceSession(file), model.explain(photos)
    names = ["logits", "presence", "contributions", "attention"]
    outputs = session.run(names, {"images": model.backbone.view.pixels(photos).numpy()})
    for output, wanted in zip(
        outputs, (found.logits, found.presence, found.contributions(), found.attention), strict=True
    ):
        torch.testing.assert_close(torch.from_numpy(output), wanted, atol=2e-4, rtol=1e-4)
    assert all(value.shape[0] == "batch" for value in (*session.get_inputs(), *session.get_outputs()))
    assert [metadata(file)[key] for key in ("classes", "concepts", "parts")] == [
        found.classes,
        found.concepts,
        found.parts,
    ]
    # onnxruntime's threads race in this operator, which no comparison would show reliably.
    assert "ScatterND" not in {node.op_type for node in onnx.load(file).graph.node}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A run with findings and a whole view that is not square."""
    file = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert main(["export", str(LEAVES), "--onnx", str(file)]) == 0
    return file


def test_the_file_agrees_with_explain_and_stands_alone(exported):
    assert_agrees(cx.load(LEAVES), exported)
    onnx.checker.check_model(exported)
    assert list(exported.parent.iterdir()) == [exported] and metadata(exported)["concept_xai_onnx"] == 2
    assert not [text for text in (str(ROOT), sys.prefix, ".py") if text.encode() in exported.read_bytes()]


def test_the_file_can_flag_unfamiliar_photos(exported):
    model = cx.load(LEAVES)
    images = model.backbone.view.pixels([open_photo(STORED / "bird.png")])
    (found,) = onnxruntime.InferenceSession(exported).run(["familiarity"], {"images": images.numpy()})
    assert found == pytest.approx(model.familiar.familiarity(model.backbone(images).token).numpy(), abs=1e-5)
    assert (found < metadata(exported)["unfamiliar_below"]).tolist() == model.explain(images).unfamiliar == [True]


@pytest.mark.parametrize("padded", [True, False])
def test_the_manuals_recipe_classifies_as_explain_does(exported, focused, padded, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = cx.load(LEAVES) if padded else focused
    Path("model.onnx").write_bytes(exported.read_bytes()) if padded else cx.export_onnx(model, "model.onnx")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    open_photo(STORED / "bird.png").resize((90, 140)).save("photo.jpg", exif=exif)
    found, names = model.explain("photo.jpg"), {}
    exec(RECIPE, names)
    assert not re.search("torch|concept_xai", RECIPE)
    assert capsys.readouterr().out == found.classes[found.predictions[0]] + "\n"
    assert names["logits"] == pytest.approx(found.logits.numpy(), abs=1e-4)


def test_the_manuals_recipe_gets_the_regions_and_the_decision_of_explain(leaf_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cx.export_onnx(leaf_model, "model.onnx")
    for name, size in (("rust", (256, 128)), ("blight", (230, 170)), ("healthy", (256, 128))):
        open_photo(leaves_folder() / f"images/test/{name}/030.jpg").resize(size).save("photo.jpg")
        found, names = leaf_model.explain("photo.jpg"), {}
        exec(RECIPE + REGIONS, names)
        assert names["abnormal"] == pytest.approx(found.abnormal.numpy(), abs=1e-4)
        assert names["is_abnormal"] == any(found.regions[0]) == (name != "healthy")
        for boxes, regions in zip(names["boxes"].values(), found.regions[0], strict=True):
            assert np.array(sorted(boxes)) == pytest.approx(np.array(sorted(r.box for r in regions)), abs=0.01)


@pytest.mark.parametrize("view", [View(48), View(56, whole=True), View(84, whole=True, height=42)])
def test_the_ten_lines_make_the_very_pixels_of_each_view(view, monkeypatch):
    model = cx.load(LEAVES)
    model.backbone.view = view
    described = SimpleNamespace(custom_metadata_map=onnx_file._metadata(model))
    session = SimpleNamespace(get_modelmeta=lambda: described, run=lambda *_: [np.zeros((1, 2))])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda _: session)
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8))
    # Among these sizes are slivers, and many whose padding ends on half a pixel.
    for size in [(width, height) for width in (1, 37, 168, 336, 400) for height in range(1, 400, 7)] + [
        (336, 18 + 12 * k) for k in range(20)
    ]:
        photo, names = noise.crop((0, 0, *size)), {}
        monkeypatch.setattr(Image, "open", lambda _, photo=photo: photo)
        exec(RECIPE, names)
        assert np.array_equal(names["seen"], view.geometry(size).view(photo)), size


def test_discovered_concepts_export_under_their_new_names_and_switched_off(tmp_path, capfd):
    model = cx.load(STORED / "format-2/bi-ice").train()
    last = next(concept.name for concept in reversed(model.vocabulary) if concept.discovered)
    model.rename({last: 'a "wheel", 轮'})
    model.vocabulary = (replace(model.vocabulary[0], switched_off=True), *model.vocabulary[1:])
    capfd.readouterr()
    file = tmp_path / "model.onnx"
    assert cx.export_onnx(model, file) < 1e-4
    assert capfd.readouterr() == ("", "") and model.training and any(w.requires_grad for w in model.parameters())
    assert_agrees(model, file)
    assert metadata(file)["switched_off"][:2] == [True, False] and 'a "wheel", 轮' in metadata(file)["concepts"]


@pytest.mark.parametrize("name", sorted(f"{path.parent.name}/{path.stem}" for path in STORED.glob("format-*/*.json")))
def test_every_stored_run_exports(name, tmp_path):
    cx.export_onnx(model := cx.load(STORED / name), tmp_path / "model.onnx")
    assert_agrees(model, tmp_path / "model.onnx")


def untrained(method_class, backbone, concepts=("x", "y")):
    torch.manual_seed(0)
    return method_class(backbone, ["a", "b"], [*map(Concept, concepts)], method_class.options_type()).eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_backbone_exports(family, tmp_path):
    FAMILIES[family][0](tmp_path / "backbone")
    backbone = ViewChoice(224, aspect=4 / 3).apply(load_backbone(tmp_path / "backbone", 224))
    cx.export_onnx(model := untrained(METHODS["cbm"], backbone), tmp_path / "model.onnx")
    model.backbone_precision = "fp32"
    assert_agrees(model, tmp_path / "model.onnx")
    assert str(tmp_path).encode() not in (tmp_path / "model.onnx").read_bytes()


def test_a_black_box_on_ones_own_module_exports_with_no_concepts(tmp_path):
    model = untrained(METHODS["black-box"], load_backbone(nn.Conv2d(3, 2, 8, 8), 16), concepts=())
    nn.init.normal_(model.head.weight)
    cx.export_onnx(model, tmp_path / "model.onnx")
    assert_agrees(model, tmp_path / "model.onnx")


def own_model(change):
    class Own(cx.ConceptModel):
        method = "own"

        def read(self, features):
            maps = change(features.grid.flatten(1, 2))
            return cx.ConceptMaps(maps, torch.zeros(2), maps.sigmoid())

    return untrained(Own, load_backbone(nn.Conv2d(3, 2, 8, 8), 16))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        pytest.param(lambda maps: maps.reshape(len(maps), 4, 2), "Cannot export this own model", id="fixed batch"),
        pytest.param(lambda maps: maps if maps.sum() > 0 else -maps, "Cannot export this own model", id="branch"),
        pytest.param(lambda maps: maps + torch.rand_like(maps), "differs from the model in its logits", id="random"),
    ],
)
def test_a_method_that_does_not_export_rightly_leaves_the_earlier_file(change, message, tmp_path, capfd):
    (file := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(cx.InputError, match=message) as caught:
        cx.export_onnx(own_model(change), file, overwrite=True)
    assert len(str(caught.value).splitlines()) == 2 and capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "earlier"


def test_only_an_earlier_export_is_replaced_without_asking(exported, command, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_trace", lambda *_: exported.read_bytes())
    foreign = onnx.load(exported)
    foreign.producer_name = "pytorch"
    onnx.save(foreign, file := tmp_path / "model.onnx")
    status, _, errors = command("export", LEAVES, "--onnx", file)
    assert status == 2 and "--overwrite" in errors and onnx.load(file) == foreign
    assert command("export", LEAVES, "--onnx", file, "--overwrite")[0] == 0
    assert command("export", LEAVES, "--onnx", file)[0] == 0
    with pytest.raises(cx.InputError, match="overwrite=True"):
        cx.export_onnx(cx.load(LEAVES), file)


def test_without_the_extra_one_line_says_how_to_get_it(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, errors = command("export", LEAVES, "--onnx", tmp_path / "model.onnx")
    assert status == 2 and len(errors.splitlines()) == 1 and 'pip install ".[onnx]"' in errors
