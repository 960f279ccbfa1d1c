"""A mask gives its region however it was saved, and is never taken for a photo."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import concept_xai as cx
from concept_xai.data.masks import mask_values, read_mask


def drawn(shape="ellipse"):
    mask = Image.new("L", (240, 192))
    getattr(ImageDraw.Draw(mask), shape)((81, 61, 133, 99), fill=255)
    return mask


@pytest.mark.parametrize("quality", [60, 75, 90, 95, 100])
@pytest.mark.parametrize("shape", ["ellipse", "rectangle"])
def test_jpeg_noise_is_no_kind_of_region(tmp_path, shape, quality):
    drawn(shape).save(path := tmp_path / "mask.jpg", quality=quality)
    assert len(mask_values(path)) == 2
    for values in ([], ["255"], ["#ffffff"]):
        assert np.array_equal(read_mask(path, values), np.asarray(drawn(shape)) > 0)


@pytest.mark.parametrize("paint", ["photo", "black", "white", "faint red"])
def test_a_mask_in_the_transparency_gives_its_opaque_pixels(tmp_path, photos, paint):
    picture = Image.open(photos[0]) if paint == "photo" else Image.new("RGB", (240, 192), paint.split()[-1])
    picture.putalpha(drawn().point(lambda level: level // 3) if "faint" in paint else drawn())
    picture.save(path := tmp_path / "mask.png")
    assert len(mask_values(path)) <= 2 and np.array_equal(read_mask(path), np.asarray(drawn()) > 0)


def test_two_paints_on_a_transparent_layer_are_two_kinds(tmp_path):
    layer = Image.new("RGBA", (40, 20))
    layer.paste("red", (0, 0, 10, 10))
    layer.paste("blue", (20, 0, 35, 10))
    layer.save(path := tmp_path / "mask.png")
    assert mask_values(path) == ["#000000", "#0000ff", "#ff0000"] and read_mask(path, ["#0000ff"]).sum() == 150


@pytest.mark.parametrize("name", ["{}.png", "{}_mask.png", "{}_mask_1.jpg", "masks/{}.png", "../masks/{kind}/{}.png"])
def test_masks_among_the_photos_do_not_train(bird_folder, name):
    before = cx.load_data("images")
    for number, sample in enumerate(before.samples):
        path = sample.path.parent / name.format(sample.path.stem, kind=sample.class_name)
        path.parent.mkdir(parents=True, exist_ok=True)
        (drawn() if number % 2 else Image.new("L", (240, 192))).save(path)
    after = cx.load_data("images")
    assert (after.classes, after.samples) == (before.classes, before.samples)


def test_another_photo_of_the_same_name_is_kept(bird_folder):
    first, second, third = cx.load_data("images").split("train")[:3]
    Image.open(second.path).save(first.path.with_suffix(".png"))
    shutil.copy(third.path, first.path.with_stem(f"{first.path.stem}_mask"))
    assert len(cx.load_data("images").samples) == len(list(Path("images").rglob("*.*")))
