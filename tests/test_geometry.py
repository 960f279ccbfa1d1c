"""Points, boxes and maps, between the photo and the view."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from concept_xai import Geometry
from concept_xai.birds import PARTS, TRAITS, Bird
from concept_xai.clip import crop_boxes, cut_crops
from concept_xai.photos import inspect_photos, open_photo

sizes = st.tuples(st.integers(1, 900), st.integers(1, 900))


@given(sizes, st.integers(16, 512), st.lists(st.floats(0, 900), min_size=4, max_size=4))
def test_there_and_back(size, view, box):
    geometry = Geometry(size, view)
    assert geometry.to_photo(geometry.to_view(box)).tolist() == pytest.approx(box, abs=1e-2)
    assert geometry.to_view([box[:2], box[2:]]).flatten().tolist() == geometry.to_view(box).tolist()
    assert geometry.to_view(geometry.window).tolist() == pytest.approx([0, 0, view, view])


@given(st.tuples(st.integers(80, 400), st.integers(80, 400)), st.floats(0.15, 0.85), st.floats(0.15, 0.85))
def test_pixels_points_and_maps_move_together(size, across, down):
    geometry = Geometry(size, 64)
    x, y = geometry.to_photo([64 * across, 64 * down]).int().tolist()
    photo = Image.new("L", size)
    photo.paste(255, (x - 4, y - 4, x + 4, y + 4))

    def centre(values):
        values = np.asarray(values, dtype=float)
        return [np.average(np.arange(values.shape[1 - axis]) + 0.5, weights=values.sum(axis)) for axis in (0, 1)]

    on_grid = geometry.map_to_view(np.asarray(photo), 64)
    assert centre(geometry.view(photo)) == pytest.approx(geometry.to_view([x, y]).tolist(), abs=0.15)
    assert centre(on_grid) == pytest.approx(geometry.to_view([x, y]).tolist(), abs=0.5)
    assert centre(geometry.map_to_photo(on_grid).numpy()) == pytest.approx([x, y], abs=1)


@given(sizes, st.integers(8, 224))
def test_clip_crops_can_be_cut_from_any_photo(size, crop):
    assert cut_crops(Image.new("RGB", size), crop_boxes(size, crop), 4).shape == (49, 3, 4, 4)


@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("tag", "undo"), [(3, 180), (6, 90), (8, 270)])
def test_a_photo_with_an_exif_turn_opens_upright(tmp_path, ending, tag, undo):
    upright, tags, path = Bird.random(0).draw().image, Image.Exif(), tmp_path / f"a.{ending}"
    tags[ExifTags.Base.Orientation] = tag
    upright.rotate(undo, expand=True).save(path, exif=tags)
    assert inspect_photos([path])[0][path].size == upright.size
    assert np.abs(np.asarray(open_photo(path), dtype=float) - np.asarray(upright)).mean() < 5


def test_every_kind_of_pixel_gives_the_same_grey(tmp_path):
    grey = Bird.random(0).draw().image.convert("L")
    kinds = {f"{mode}.tif": grey.convert(mode) for mode in ("L", "P", "LA", "RGBA", "CMYK")}
    kinds["deep.png"] = kinds["deep.tif"] = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for name, image in kinds.items():
        image.save(tmp_path / name)
        assert open_photo(tmp_path / name).tobytes() == grey.convert("RGB").tobytes(), name


@given(st.integers(0, 10**6))
def test_a_generated_bird_knows_its_parts(seed):
    drawing = Bird.random(seed).draw()
    assert drawing.image.tobytes() == Bird.random(seed).draw().image.tobytes()
    assert sum(drawing.masks.values()).max() == 1
    for part in PARTS:
        (x, y), (x1, y1, x2, y2), mask = drawing.points[part], drawing.boxes[part], drawing.masks[part]
        assert mask[int(y), int(x)] and mask[y1:y2, x1:x2].sum() == mask.sum() > 50
        assert Geometry(drawing.image.size, 96).sees([x, y])


@given(st.integers(0, 10**6), st.sampled_from(list(TRAITS)))
def test_redrawing_a_part_changes_nothing_else(seed, trait):
    bird, (part, aspect) = Bird.random(seed), trait
    other = bird.changed(part, **{aspect: next(value for value in TRAITS[trait] if value != bird.traits[trait])})
    before, after = bird.draw(), other.draw()
    near = torch.max_pool2d(torch.tensor(before.masks[part] | after.masks[part]).float()[None], 7, 1, 3)[0] > 0
    differs = torch.tensor((np.asarray(before.image) != np.asarray(after.image)).any(-1))
    assert differs.sum() > 20 and not (differs & ~near).any()
