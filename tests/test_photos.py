"""Photos as cameras, scanners and file managers leave them."""

import json
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps

import concept_xai as cx
from concept_xai.data.images import find_photos, inspect_photos, open_photo
from concept_xai.datasets.birds import Bird

CLASS = Path("images/train/red-crowned fantail")
FIT = ["fit", "images", "--concepts", "concepts.csv", "--backbone", "tiny-birds", "--epochs", "1", "--out", "run"]
CLICKS = ["--clicks", "clicks.csv"]


@pytest.fixture(scope="module")
def bird():
    return Bird.random(0).draw().image


def difference(path, clean):
    info = inspect_photos([path])[0][path]
    assert info.size == clean.size
    return np.abs(np.asarray(open_photo(path, info.white), dtype=float) - np.asarray(clean.convert("RGB"))).mean()


def png(path, size, depth, colour, rows=b""):
    """Pillow writes neither deep colour nor a header without its pixels."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">2I5B", *size, depth, colour, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b""))
    return path


UNDO = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}


@pytest.mark.parametrize("ending", ["JPG", "png", "tif", "webp", "HEIC"])
def test_a_photo_with_an_exif_turn_opens_upright(tmp_path, bird, ending):
    for tag, undo in UNDO.items():
        tags, path = Image.Exif(), tmp_path / f"{tag}.{ending}"
        tags[ExifTags.Base.Orientation] = tag
        bird.transpose(Image.Transpose[undo]).save(path, exif=tags.tobytes(), quality=90 if ending != "tif" else None)
        assert difference(path, bird) < 5, tag
    assert len(find_photos(tmp_path)) == len(UNDO)


def test_every_kind_of_pixel_gives_the_same_grey(tmp_path, bird):
    grey = bird.convert("L")
    deep = np.asarray(grey).astype(np.uint16) * 257
    kinds = {f"{mode}.tif": grey.convert(mode) for mode in ("L", "P", "LA", "RGBA", "CMYK", "I", "F")}
    kinds["deep.png"] = kinds["deep.tif"] = Image.fromarray(deep)
    kinds["big-endian.tif"], kinds["32.tif"] = Image.fromarray(deep.astype(">u2")), Image.fromarray(deep.astype("i4"))
    kinds["fractions.tif"] = Image.fromarray((deep / 65535).astype("f4"))
    for name, image in kinds.items():
        image.save(tmp_path / name)
        assert difference(tmp_path / name, grey) == 0, name
    Image.fromarray(deep.astype("f4") - 1e5).save(tmp_path / "negative.tif")
    assert "8 or 16 bits" in inspect_photos([tmp_path / "negative.tif"])[1]


def test_colours_survive_every_format(tmp_path, bird):
    rows = b"".join(b"\0" + row.tobytes() for row in (np.asarray(bird).astype("u2") * 257).astype(">u2"))
    assert difference(png(tmp_path / "deep.png", bird.size, 16, 2, rows), bird) == 0
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bird.convert("CMYK").save(tmp_path / "print.jpg", quality=95)
    bird.convert("CMYK").save(tmp_path / "wrong profile.jpg", quality=95, icc_profile=srgb)
    bird.quantize().save(tmp_path / "palette.gif")
    bird.save(tmp_path / "plain.bmp")
    bird.save(tmp_path / "stereo.jpg", "MPO", save_all=True, append_images=[ImageOps.mirror(bird)], quality=95)
    for path in find_photos(tmp_path):
        assert difference(path, bird) < 3, path.name


def test_cmyk_is_read_through_its_profile(tmp_path):
    """This press prints white with no ink, black with all four, and with any other mix a grey of L* = 50."""
    ramp, corners = bytes(range(256)), bytes([255, 128, 128]) + bytes([128, 128, 128]) * 14 + bytes([0, 128, 128])
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + 4 * ramp + corners + 3 * ramp
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4s2I", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.tif", icc_profile=profile)
    assert open_photo(tmp_path / "a.tif").getpixel((0, 0)) == pytest.approx((119, 119, 119), abs=3)


def test_what_is_transparent_is_white_whatever_hides_there(tmp_path, bird):
    clean, cut = bird.quantize(200).convert("RGB"), bird.quantize(200).convert("RGBA")
    clean.paste("white", (0, 0, 50, 50))
    cut.paste((255, 0, 0, 0), (0, 0, 50, 50))
    palette = bird.quantize(200)
    palette.paste(255, (0, 0, 50, 50))
    cut.save(tmp_path / "a.png")
    cut.save(tmp_path / "a.webp", lossless=True)
    palette.save(tmp_path / "a.gif", transparency=255, optimize=False)
    assert [difference(path, clean) for path in find_photos(tmp_path)] == [0, 0, 0]


def test_odd_names_formats_and_litter_fit_to_the_same_weights(small):
    def weights(data):
        return cx.fit(data, "black-box", backbone="tiny-birds", epochs=1, options={"validation": 0}).head.weight

    clean = weights(small)
    for number, sample in enumerate(small.samples):
        name = f"{sample.path.stem} 鳥 Птица é.{['PNG', 'Tiff', 'bmp'][number % 3]}"
        open_photo(sample.path).save(sample.path.with_name(name))
        sample.path.unlink()
    for folder in ("images", "images/train", CLASS):
        for litter in (
            "Thumbs.db",
            "._a.jpg",
            ".DS_Store",
            "__MACOSX/x/a.jpg",
            ".ipynb_checkpoints/a.jpg",
            "@eaDir/a.jpg",
        ):
            Path(folder, litter).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, litter).write_text("litter")
    (CLASS / "loop").symlink_to(Path("images").absolute())
    data = cx.load_data("images")
    assert data.classes == small.classes and torch.equal(weights(data), clean)


def test_a_test_folder_in_another_spelling_is_the_same_class(bird_folder):
    CLASS.rename(CLASS.with_name("Pinsón"))
    Path("images/test", CLASS.name).rename(Path("images/test", unicodedata.normalize("NFD", "pinsón")))
    assert len(cx.load_data("images").classes) == 12


def test_very_wide_and_tiny_pictures_are_fitted_and_explained(bird_folder, command):
    for size in [(1, 1), (3000, 2), (3, 2000)]:
        Image.new("RGB", size, "red").save(CLASS / f"{size[0]}.png")
    for view in ("centre", "whole"):
        assert command(*FIT, *CLICKS, "--view", view, "--overwrite")[0] == 0
        assert command("explain", "run", CLASS, "--json", "a.json", "--html", "a.html")[0] == 0
        for record in json.loads(Path("a.json").read_text()):
            size = np.array(Image.open(record["image"]).size)
            peaks = np.array([concept["peak"] for concept in record["concepts"] if concept["peak"]]).reshape(-1, 2)
            assert (peaks >= 0).all() and (peaks <= size).all()


def test_all_unreadable_photos_are_named_at_once(bird_folder, command):
    names = [f"bad {number}.{ending}" for number in range(8) for ending in ("jpg", "heic", "png")]
    for name in names:
        (CLASS / name).write_bytes(b"")
    open_photo(CLASS / "000.jpg").save(cut := CLASS / "cut.heic")
    cut.write_bytes(cut.read_bytes()[:-500])
    status, output, errors = command(*FIT, *CLICKS)
    assert (status, output) == (2, "") and all(name in errors.splitlines()[0] for name in [*names, cut.name])
    assert command(*FIT, *CLICKS, "--skip-unreadable")[0] == 0
    assert command("explain", "run", CLASS, "--json", "a.json", "--skip-unreadable")[0] == 0
    assert len(json.loads(Path("a.json").read_text())) == 3


def test_the_limit_on_pixels_is_read_from_the_header(tmp_path, recwarn):
    for size in [(16_001, 16_000), (100_000, 100_000)]:
        with pytest.raises(cx.InputError, match="limit of 256 megapixels"):
            open_photo(path := png(tmp_path / "huge.png", size, 8, 2))
        assert "limit of 256 megapixels" in inspect_photos([path])[1]
    recwarn.clear()
    Image.new("L", (16_000, 16_000)).save(path := tmp_path / "largest.jpg")
    assert inspect_photos([path])[0][path].size == (16_000, 16_000) and not recwarn


def small_region():
    rows = Path("truth/boxes.csv").read_text() + f"train/{CLASS.name}/000.jpg,beak,100,100,104,104\n"
    Path("regions.csv").write_text(rows)
    return ["--regions", "regions.csv"]


def stranger():
    Path("images/test", CLASS.name).rename("images/test/red-crowned fantial")


def raw_files():
    Path("images/train/dodo").mkdir()
    Path("images/train/dodo/a.cr2").touch()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (small_region, ["smaller than one of the model's 15 x 12 patches", "--image-size"]),
        (stranger, ["no training photo", "'red-crowned fantial'", "Did you mean 'red-crowned fantail'"]),
        (raw_files, ["without a photo", "train/dodo"]),
    ],
)
def test_a_fit_warns_and_goes_on(bird_folder, command, change, words):
    before = command(*FIT, *CLICKS, "--out", "clean")[2]
    assert before.count("warning") == 1 and "too few training photos" in before and "(3)" in before
    status, _, errors = command(*FIT, *CLICKS, *(change() or []))
    assert status == 0 and any(all(word in line for word in words) for line in errors.splitlines()), errors


def test_a_class_that_training_lacks_is_left_out_everywhere(bird_folder, capsys):
    stranger()
    data = cx.load_data("images")
    model = cx.fit(data, "black-box", backbone="tiny-birds", epochs=1)
    assert len(model.classes) == 12 and cx.audit(model, data, sample=0, training_sample=0).photos == 11
    assert cx.compare(data, "black-box", backbone="tiny-birds", epochs=1, seeds=1, trials=1).records()
    assert capsys.readouterr().err.count("no training photo") == 3
