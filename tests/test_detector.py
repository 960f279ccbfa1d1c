"""A zero-shot detector of transformers writes the files that VLG-CBM reads. The detectors here are tiny and random."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

import concept_xai as cx
from concept_xai.data.images import open_photo
from concept_xai.datasets.subsets import first_photos
from concept_xai.teachers.detections import read_detections

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def grounding_dino(words):
    swin = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2, "out_indices": [1, 2]}
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(**swin),
        text_config={"model_type": "bert", "vocab_size": words, **TOWER},
        **{f"{side}coder_{name}": size for side in ("en", "de") for name, size in (("ffn_dim", 16), ("layers", 2))},
        d_model=32,
        num_queries=2,
        num_feature_levels=2,
    )
    images = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 32, "longest_edge": 48})
    return transformers.GroundingDinoForObjectDetection(config), images


@pytest.fixture(scope="module")
def detector(birds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]
    words += sorted({word for concept in birds.concepts for word in concept.name.split()})
    torch.manual_seed(0)
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    model, images = grounding_dino(len(words))
    model.save_pretrained(folder)
    transformers.GroundingDinoProcessor(images, tokenizer).save_pretrained(folder)
    return str(folder)


def test_the_boxes_are_the_detectors_own_and_teach_vlg_cbm(birds, detector, tmp_path):
    data = birds.with_classes(birds.classes[:2])
    data = replace(data, samples=tuple(first_photos(data.samples, 2, 1)))
    folder = cx.write_detections(data, tmp_path / "boxes", detector=detector, device="cpu")
    photos = data.split("train")
    detections = read_detections(folder, data, photos, confidence=0.15)
    for photo, has in zip(photos, data.truth(photos), strict=True):
        detected = list({k for k, _ in detections[photo.name]})
        assert detected and has[detected].all()

    photo = photos[-1]
    k, box = next(detection for detection in detections[photo.name] if detection.box)
    processor = transformers.AutoProcessor.from_pretrained(detector)
    inputs = processor(open_photo(photo.path), f"{data.concepts[k].name}.", return_tensors="pt")
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(detector)
    centres, sizes = network(**inputs).pred_boxes[0].split(2, dim=1)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(0, 1) * torch.tensor(photo.size * 2)
    assert (corners - torch.tensor(box)).abs().amax(dim=1).min() < 1.01

    options = {"detections": str(folder), "validation": 0, "epochs": 1}
    model = cx.fit(data, "vlg-cbm", backbone="tiny-birds", options=options)
    assert set(model.kept.nonzero()[:, 0].tolist()) == {k for boxes in detections.values() for k, _ in boxes}


def test_the_command_goes_on_with_its_own_files_and_refuses_others(bird_folder, detector, command):
    Path("one.txt").write_text("red crown\n")
    Path("list.csv").write_text(
        "image,class,split\n"
        + "".join(f"{s.path},{s.class_name},{s.split}\n" for s in cx.load_data("images").samples[::8])
    )
    detect = ["detect", "list.csv", "--detector", detector, "--device", "cpu", "--concepts"]
    assert command(*detect, "one.txt")[0] == 0
    first, second = Path("detections/0.json"), Path("detections/1.json")
    header, *_ = json.loads(first.read_text())
    assert header["labels"] == "model-labelled" and header["prompts"] == ["red crown."]
    first.write_text(marked := json.dumps([header]))
    before = second.read_text()
    second.unlink()
    assert command(*detect, "one.txt")[0] == 0 and (first.read_text(), second.read_text()) == (marked, before)

    Path("one.txt").write_text("blue crown\n")
    status, _, error = command(*detect, "one.txt")
    assert status == 2 and "Name a new folder" in error and first.read_text() == marked
    status, _, error = command(*detect, "one.txt", "--out", "other", "--detector", "./nowhere")
    assert status == 2 and "Cannot load the model" in error
