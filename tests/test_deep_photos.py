"""A value of 16 bits reads the same in every photo of a data set, and no page of a TIFF is lost."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import concept_xai as cx
from concept_xai.backbones.photo_cache import open_sample
from concept_xai.data.images import open_photo

VALUES = np.random.default_rng(0).integers(4096, size=(6, 9, 3)).astype(np.uint16)


def write_png(path, values):
    """Pillow cannot write 16 bits of colour."""
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def write_tiff(path, values, order, deflate):
    pixels = values.astype(f"{order}u2").tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3, 278: height}
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in (tags | {279: len(pixels)}).items()]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(entries))
    path.write_bytes(start + b"".join(entries) + bytes(4) + pixels)


@pytest.mark.parametrize("how", ["png", ("<", False), (">", False), ("<", True), (">", True)])
def test_a_deep_colour_file_keeps_its_low_bits(tmp_path, how):
    path = tmp_path / "photo"
    write_png(path, VALUES) if how == "png" else write_tiff(path, VALUES, *how)
    assert np.array_equal(open_photo(path, 4095), VALUES // 16)
    assert np.array_equal(open_photo(path, None), VALUES // 256)  # as a run of format 5 reads it


@pytest.mark.parametrize("colour", [False, True])
def test_a_data_set_has_one_scale_which_its_run_keeps(tmp_path, colour):
    """Only brightness tells these classes apart. On scales of their own, the two would look the same."""
    rng = np.random.default_rng(0)

    def write(path, top):
        values = rng.integers(top // 2, top, (48, 48, 3)).astype(np.uint16)
        values[0, 0] = 800
        path.parent.mkdir(parents=True, exist_ok=True)
        write_png(path, values) if colour else Image.fromarray(values[..., 0]).save(path)
        return path

    for n in range(16):
        write(tmp_path / "photos" / ("dim", "bright")[n % 2] / f"{n}.png", (1000, 4000)[n % 2])
    data = cx.load_data(tmp_path / "photos")
    assert {open_sample(sample).getpixel((0, 0)) for sample in data.samples} == {(50, 50, 50)}

    cx.fit(data, "black-box", backbone="tiny-birds", options={"validation": 0}).save(tmp_path / "run")
    model = cx.load(tmp_path / "run")
    new = [write(tmp_path / "new/dim" / f"{n}.png", 1000) for n in range(3)]
    explanation = model.explain(new)
    assert [model.classes[k] for k in explanation.predictions] == ["dim"] * 3 and explanation.white == 4095
    gallery_sample = [sample for sample in data.samples if sample.class_name == "dim"][:1]
    on_a_darker_scale = [type(sample)(**{**vars(sample), "white": 1023}) for sample in gallery_sample]
    assert torch.equal(*(model.photo_encoder.read(samples).grid for samples in (gallery_sample, on_a_darker_scale)))
    with pytest.raises(cx.InputError, match="far past 4095"):
        model.explain(write(tmp_path / "full.png", 60000))


def test_a_model_of_8_bit_photos_refuses_only_a_scale_that_is_not_plain(focused, photos):
    grey = Image.open(photos[0]).convert("L")
    as_deep = {factor: Image.fromarray(np.asarray(grey).astype(np.uint16) * factor) for factor in (1, 16, 257)}
    for factor in (1, 257):
        assert torch.equal(focused.explain(as_deep[factor]).logits, focused.explain(grey).logits)
    with pytest.raises(cx.InputError, match="knows only 8-bit photos"):
        focused.explain(as_deep[16])


def stack(path, pages):
    pages[0].save(path, save_all=True, append_images=pages[1:])
    return path


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("count", [2, 3])
def test_grey_pages_are_channels(tmp_path, count, deep):
    values = VALUES if deep else (VALUES // 16).astype(np.uint8)
    pages = [Image.fromarray(values[..., k]) for k in range(count)]
    path = stack(tmp_path / "a.tif", [*pages, Image.new("RGB", (3, 2))])  # with a preview
    assert np.array_equal(open_photo(path, 4095), VALUES // 16 * (np.arange(3) < count))


@pytest.mark.parametrize(("mode", "count"), [("L", 4), ("RGB", 2)])
def test_any_other_stack_is_refused(tmp_path, mode, count):
    with pytest.raises(cx.InputError, match=f"a stack of {count} pages"):
        open_photo(stack(tmp_path / "a.tif", [Image.new(mode, (9, 6))] * count))


def test_a_stored_run_reads_such_files_as_it_did(tmp_path, photos):
    model = cx.load(Path(__file__).parent / "stored/format-5/focused")
    model.save(tmp_path / "run")
    red, *others = Image.open(photos[0]).split()
    Image.fromarray(np.asarray(red).astype(np.uint16) * 16).save(tmp_path / "deep.png")
    for run in (model, cx.load(tmp_path / "run")):
        logits = run.explain([red, stack(tmp_path / "a.tif", [red, *others]), tmp_path / "deep.png"]).logits
        torch.testing.assert_close(logits, logits[:1].expand(3, -1))
