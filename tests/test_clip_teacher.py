"""The size at which CLIP reads its crops, their cache, and the texts that it is given."""

from dataclasses import replace

import open_clip
import pytest
import torch
import torch.nn.functional as F

import concept_xai as cx
from concept_xai.backbones.encoder import Encoder
from concept_xai.backbones.sources import load_backbone
from concept_xai.data.images import open_photo, to_pixels
from concept_xai.teachers.clip import ClipTeacher, clip_prompt
from concept_xai.teachers.tiny_clip import tiny_clip


@pytest.fixture
def teacher_of(birds, tmp_path, monkeypatch):
    """Makes teachers that start from an empty cache."""
    encoder, model = Encoder(load_backbone(torch.nn.Conv2d(3, 1, 32, 32))), str(tiny_clip())  # a grid of 7 by 7
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path))
    return lambda photos, **options: ClipTeacher(encoder, model, **options).fit(birds, photos)


def test_each_clip_size_gives_open_clips_own_scores_and_whole_photos_ignore_it(birds, teacher_of):
    photos = birds.split("train")[:1]
    photo = open_photo(photos[0].path)
    width, height = photo.size
    reach = min(width, height) / 8  # the middle crop has a quarter of the short side
    box = (width / 2 - reach, height / 2 - reach, width / 2 + reach, height / 2 + reach)
    for asked, size in ((0, 24), (12, 12), (224, 24)):
        teacher = teacher_of(photos, clip_size=asked)
        model = open_clip.create_model(f"local-dir:{teacher.clip.encoder.backbone.origin.name}", force_image_size=size)
        pixels = teacher.clip.encoder.view.normalise(to_pixels([photo.resize((size, size), box=box)]))
        expected = F.normalize(model.eval().encode_image(pixels)) @ teacher.texts.T
        torch.testing.assert_close(teacher.scores(photos)[:, 24], expected, atol=5e-3, rtol=0)
        assert teacher.image_scores(photos).equal(teacher_of(photos).image_scores(photos))
    assert not torch.allclose(teacher_of(photos, clip_size=12).scores(photos), teacher.scores(photos), atol=0.05)


def test_a_clip_size_that_the_patches_do_not_cover_is_refused(birds, teacher_of):
    photos = birds.split("train")[:1]
    with pytest.raises(cx.InputError, match="multiple of 6"):
        teacher_of(photos, clip_size=20).scores(photos)


def test_a_stopped_teacher_goes_on_filling_its_cache_for_any_concepts(birds, teacher_of):
    photos, crops = birds.split("train")[:90], []

    def stop_in_the_second_batch(network, inputs):
        crops.append(len(inputs[0]))
        if sum(crops) > 49 * 81:
            raise KeyboardInterrupt

    first = teacher_of(photos)
    first.crop_encoder.backbone.network.register_forward_pre_hook(stop_in_the_second_batch)
    with pytest.raises(KeyboardInterrupt):
        first.scores(photos)
    crops.clear()
    second = teacher_of(photos).fit(replace(birds, concepts=birds.concepts[:3]), photos)
    second.crop_encoder.backbone.network.register_forward_pre_hook(lambda _, inputs: crops.append(len(inputs[0])))
    assert second.scores(photos).shape == (90, 49, 3) and sum(crops) == 49 * 9


def test_a_subject_puts_each_name_into_a_sentence():
    assert [clip_prompt("red crown", s) for s in ("", "owl")] == ["red crown", "a close-up photo of an owl's red crown"]
