"""Points, boxes and maps, between the photo and the view."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from concept_xai import Geometry
from concept_xai.data.geometry import PADDING
from concept_xai.datasets.birds import BIRD_PARTS, BIRD_TRAITS, Bird
from concept_xai.teachers.clip import crop_boxes, cut_crops

sizes = st.tuples(st.integers(1, 900), st.integers(1, 900))


def centre(values):
    values = np.asarray(values, dtype=float)
    return [np.average(np.arange(values.shape[1 - axis]) + 0.5, weights=values.sum(axis)) for axis in (0, 1)]


@given(sizes, st.integers(16, 512), st.lists(st.floats(0, 900), min_size=4, max_size=4), st.booleans())
def test_there_and_back(size, view, box, whole):
    geometry = Geometry(size, view, whole)
    assert geometry.to_photo(geometry.to_view(box)).tolist() == pytest.approx(box, abs=1e-2)
    assert geometry.to_view([box[:2], box[2:]]).flatten().tolist() == geometry.to_view(box).tolist()
    assert geometry.to_view(geometry.window).tolist() == pytest.approx([0, 0, view, view])


@given(st.tuples(st.integers(80, 400), st.integers(80, 400)), st.floats(0.15, 0.85), st.floats(0.15, 0.85))
def test_pixels_points_and_maps_move_together(size, across, down):
    geometry = Geometry(size, 64)
    x, y = geometry.to_photo([64 * across, 64 * down]).int().tolist()
    photo = Image.new("L", size)
    photo.paste(255, (x - 4, y - 4, x + 4, y + 4))

    on_grid = geometry.map_to_view(np.asarray(photo), 64)
    assert centre(geometry.view(photo)) == pytest.approx(geometry.to_view([x, y]).tolist(), abs=0.15)
    assert centre(on_grid) == pytest.approx(geometry.to_view([x, y]).tolist(), abs=0.5)
    assert centre(geometry.map_to_photo(on_grid).numpy()) == pytest.approx([x, y], abs=1)


@given(st.tuples(st.integers(80, 400), st.integers(80, 400)), st.floats(0.15, 0.85), st.floats(0.15, 0.85))
def test_in_a_whole_view_too(size, across, down):
    geometry, x, y = Geometry(size, 200, whole=True), int(across * size[0]), int(down * size[1])
    photo = Image.new("RGB", size, PADDING)
    photo.paste((255, 128, 128), (x - 6, y - 6, x + 6, y + 6))
    spot, wanted = np.asarray(photo)[..., 0] == 255, geometry.to_view([x, y]).tolist()
    assert centre(np.asarray(geometry.view(photo))[..., 0] - 128.0) == pytest.approx(wanted, abs=0.6)
    assert centre(geometry.map_to_view(spot, 200)) == pytest.approx(wanted, abs=0.1)
    assert centre(geometry.map_to_photo(geometry.map_to_view(spot, 200)).numpy()) == pytest.approx([x, y], abs=0.2)


@given(sizes, st.integers(1, 64))
def test_a_whole_view_loses_nothing(size, side):
    geometry = Geometry(size, side, whole=True)
    assert geometry.sees([[0.01, 0.01], [size[0] - 0.01, size[1] - 0.01]]).all()
    assert geometry.view(Image.new("RGB", size, "red")).getpixel((side // 2, side // 2)) == (255, 0, 0)
    filled = geometry.map_to_view(np.ones(size[::-1]), side).mean().item()
    assert filled == pytest.approx(min(size) / max(size), abs=1e-3)


@given(sizes, st.integers(8, 224))
def test_clip_crops_can_be_cut_from_any_photo(size, crop):
    assert cut_crops(Image.new("RGB", size), crop_boxes(size, crop), 4).shape == (49, 3, 4, 4)


@given(st.integers(0, 10**6))
def test_a_generated_bird_knows_its_parts(seed):
    drawing = Bird.random(seed).draw()
    assert drawing.image.tobytes() == Bird.random(seed).draw().image.tobytes()
    assert sum(drawing.masks.values()).max() == 1
    for part in BIRD_PARTS:
        (x, y), (x1, y1, x2, y2), mask = drawing.points[part], drawing.boxes[part], drawing.masks[part]
        assert mask[int(y), int(x)] and mask[y1:y2, x1:x2].sum() == mask.sum() > 50
        assert Geometry(drawing.image.size, 96).sees([x, y])


@given(st.integers(0, 10**6), st.sampled_from(list(BIRD_TRAITS)))
def test_redrawing_a_part_changes_nothing_else(seed, trait):
    bird, (part, aspect) = Bird.random(seed), trait
    other = bird.changed(part, **{aspect: next(value for value in BIRD_TRAITS[trait] if value != bird.traits[trait])})
    before, after = bird.draw(), other.draw()
    near = torch.max_pool2d(torch.tensor(before.masks[part] | after.masks[part]).float()[None], 7, 1, 3)[0] > 0
    differs = torch.tensor((np.asarray(before.image) != np.asarray(after.image)).any(-1))
    assert differs.sum() > 20 and not (differs & ~near).any()
