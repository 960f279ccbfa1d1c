"""The readers of published data sets agree with torchvision's, and samples keep what they were cut from."""

import csv
import gzip
import pickle
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torchvision
from fixtures.mock_datasets import write_mock_datasets
from PIL import Image
from scipy.io import loadmat, savemat

import concept_xai as cx
from concept_xai.data.tables import english_name, write_table
from concept_xai.datasets.releases import write_lines

SHARED = Path(__file__).parents[2] / "shared/data"


@pytest.fixture(scope="module")
def _mock_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    write_mock_datasets(folder)
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(_mock_data, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_mock_data, tmp_path / "data"))


def listing(data, split):
    return [(sample.path, data.classes.index(sample.class_name)) for sample in data.split(split)]


def absolute(pairs):
    return [(Path(path).absolute(), label) for path, label in pairs]


def pixels(samples):
    return np.stack([np.asarray(Image.open(sample.path)) for sample in samples])


@pytest.mark.parametrize("split", ["train", "test"])
def test_cars_are_torchvisions(split):
    Path("cars").rename("stanford_cars")
    theirs, ours = torchvision.datasets.StanfordCars(".", split), cx.load_data("stanford_cars")
    assert listing(ours, split) == absolute(theirs._samples) and list(ours.classes) == theirs.classes
    assert ours.samples[0].box == (16, 4, 144, 124)


def test_both_releases_of_the_cars_agree():
    first = cx.load_data("cars")
    Path("whole/car_ims").mkdir(parents=True)
    rows = []
    for number, sample in enumerate(first.samples, 1):
        shutil.copy(sample.path, f"whole/car_ims/{number:06}.jpg")
        label = first.classes.index(sample.class_name) + 1
        rows.append((f"car_ims/{number:06}.jpg", 17, 5, 144, 124, label, int(sample.split == "test")))
    fields = ["relative_im_path", "bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "test"]
    names = loadmat("cars/devkit/cars_meta.mat")["class_names"]
    savemat(
        "whole/cars_annos.mat", {"annotations": np.array(rows, [(f, object) for f in fields]), "class_names": names}
    )
    assert facts(first) == facts(cx.load_data("whole"))


def facts(data):
    return sorted((s.digest, s.class_name, s.split, s.box, *s.columns.items()) for s in data.samples)


@pytest.mark.parametrize("devkit", ["devkit", "car_devkit/devkit", "."])
def test_kaggles_cars_are_read_once_they_have_their_labels(devkit):
    official = cx.load_data("cars")
    for name in ("cars_train", "cars_test"):
        Path("kaggle", name).mkdir(parents=True)
        Path("cars", name).rename(Path("kaggle", name, name))
    with pytest.raises(
        cx.InputError, match=r"lacks devkit/cars_meta.mat, devkit/cars_train_annos.mat, cars_test_annos"
    ):
        cx.load_data("kaggle")
    shutil.copy("cars/devkit/cars_meta.mat", "kaggle/cars_annos.mat")
    with pytest.raises(cx.InputError, match=r"cars_annos.mat numbers the photos differently"):
        cx.load_data("kaggle")
    shutil.copytree("cars/devkit", Path("kaggle", devkit), dirs_exist_ok=True)
    shutil.copy("cars/cars_test_annos_withlabels.mat", Path("kaggle", devkit))
    assert facts(cx.load_data("kaggle")) == facts(official)


def test_cars_without_any_labels_are_not_two_classes():
    shutil.rmtree("cars/devkit")
    with pytest.raises(cx.InputError, match=r"lacks devkit/cars_meta.mat, devkit/cars_train_annos.mat, with the"):
        cx.load_data("cars")


def test_kaggles_imagenet_is_the_official_one_from_any_of_its_folders(capsys):
    official, photos = cx.load_data("imagenet"), Path("kaggle/ILSVRC/Data/CLS-LOC")
    for source, split in (("train", "train"), ("val", "val"), ("val", "test")):
        shutil.copytree(f"imagenet/{source}", photos / split)
    with pytest.raises(cx.InputError, match=r"lacks the labels of ImageNet.*LOC_val_solution.csv"):
        cx.load_data("kaggle")
    wnids = loadmat("imagenet/ILSVRC2012_devkit_t12/data/meta.mat", squeeze_me=True)["synsets"]["WNID"][:1000]
    Path("kaggle/LOC_synset_mapping.txt").write_text("".join(f"{wnid} crane, hoist\n" for wnid in sorted(wnids)))
    rows = [f"{s.path.stem},{s.class_name[:9]} 1 2 3 4 {s.class_name[:9]} 5 6 7 8 " for s in official.split("test")]
    (table := Path("kaggle/LOC_val_solution.csv")).write_text("\n".join(["ImageId,PredictionString", *rows[::-1]]))
    for folder in (photos, *photos.parents[:3]):
        assert cx.load_data(folder) == cx.load_data(f"{folder}::all") and facts(cx.load_data(folder)) == facts(official)
    table.write_text("\n".join(rows[1:]))
    assert len(cx.load_data("kaggle").split("test")) == 23 and "lacks 1 of the 24" in capsys.readouterr().err
    for sample in official.split("test"):
        (photos / "val" / sample.class_name[:9]).mkdir(exist_ok=True)
        (photos / sample.name).rename(photos / "val" / sample.class_name[:9] / sample.path.name)
    assert facts(cx.load_data("kaggle")) == facts(official)


def test_imagenet_is_torchvisions_once_that_has_sorted_it(monkeypatch):
    ours = cx.load_data("imagenet")
    with tarfile.open("imagenet/ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
        archive.add("imagenet/ILSVRC2012_devkit_t12", "ILSVRC2012_devkit_t12")
    with tarfile.open("imagenet/ILSVRC2012_img_val.tar", "w") as archive:
        for path in Path("imagenet/val").iterdir():
            archive.add(path, path.name)
    shutil.rmtree("imagenet/val")
    monkeypatch.setattr(torchvision.datasets.imagenet, "_verify_archive", lambda *_: None)
    for split, name in (("train", "train"), ("test", "val")):
        theirs = torchvision.datasets.ImageNet("imagenet", name).samples
        assert {p.name: n for p, n in listing(ours, split)} == {Path(p).name: n for p, n in theirs}

    # Sorted, it is an ordinary folder of splits. A task makes it ImageNet again.
    assert cx.load_data("imagenet").split("val") and not cx.load_data("imagenet::all").split("val")
    animals = cx.load_data("imagenet::animals")
    assert animals.classes == ours.classes[:8] and animals.samples[-1].columns == {"index": "397"}

    # Torchvision leaves the devkit packed, and writes meta.bin. Other scripts that sort the photos write nothing.
    shutil.rmtree("imagenet/ILSVRC2012_devkit_t12")
    assert cx.load_data("imagenet::animals") == animals and facts(cx.load_data("imagenet::all")) == facts(ours)
    Path("imagenet/meta.bin").unlink()
    assert cx.load_data("imagenet::animals").classes == tuple(name.split()[0] for name in animals.classes)


@pytest.mark.parametrize("place", ["CUB_200_2011", "CUB_200_2011/attributes"])
def test_cubs_attributes_may_be_named_inside_its_folder(place, capsys):
    before = cx.load_data("cub")
    Path("cub/attributes.txt").rename("aside.txt")
    assert not cx.load_data("cub").concepts and "attributes.txt is missing" in capsys.readouterr().err
    Path("aside.txt").rename(f"cub/{place}/attributes.txt")
    assert cx.load_data("cub") == before and len(before.concepts) == 312
    assert cx.load_data(cx.cut_sample("cub", "small", train=1, test=1)).concepts == before.concepts


def test_places_are_torchvisions(monkeypatch):
    before = cx.load_data("places365")
    Path("places365/data_256").rename("places365/data_256_standard")
    monkeypatch.setattr(torchvision.datasets.Places365, "_check_integrity", lambda *_: True)
    ours = cx.load_data("places365")
    for split, name in (("train", "train-standard"), ("test", "val")):
        assert listing(ours, split) == absolute(torchvision.datasets.Places365("places365", name, small=True).imgs)
    assert [sample.digest for sample in before.samples] == [sample.digest for sample in ours.samples]


def test_a_dead_link_or_an_older_table_moves_no_photo_of_fitzpatrick(capsys):
    before = cx.load_data("fitzpatrick17k")
    assert {sample.columns["fitzpatrick_scale"] for sample in before.samples} == {"", *"123456"}
    before.samples[0].path.unlink()
    table = Path("fitzpatrick17k/fitzpatrick17k.csv")
    header, *rows = csv.reader(table.read_text().replace("fitzpatrick_scale", "fitzpatrick").splitlines())
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *reversed(rows)])
    assert cx.load_data("fitzpatrick17k").samples == before.samples[:0:-1]
    assert "1 of the 18 rows" in capsys.readouterr().err


def test_fitzpatrick_sorted_into_classes_stays_an_ordinary_folder():
    for sample in cx.load_data("fitzpatrick17k").samples:
        Path("fitzpatrick17k", sample.class_name[0]).mkdir(exist_ok=True)
        sample.path.rename(f"fitzpatrick17k/{sample.class_name[0]}/{sample.path.stem}.jpg")
    assert cx.load_data("fitzpatrick17k").classes == ("a", "l", "p")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_is_torchvisions(protocol, monkeypatch):
    for path in Path("cifar100/cifar-100-python").iterdir():
        path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()), protocol))
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    theirs, ours = torchvision.datasets.CIFAR100("cifar100", train=False), cx.load_data("cifar100")
    assert (pixels(ours.split("test")) == theirs.data).all() and list(ours.classes) == theirs.classes
    assert [label for _, label in listing(ours, "test")] == theirs.targets
    coarse = cx.load_data("cifar100::super-classes")
    assert coarse.truth(coarse.split("test")).argmax(dim=1).tolist() == theirs.targets
    assert [s.class_name for s in coarse.samples] == [s.columns["superclass"] for s in ours.samples]


def test_a_pickle_runs_nothing():
    class Trap:
        def __reduce__(self):
            return Path("sprung").touch, ()

    Path("cifar100/cifar-100-python/test").write_bytes(pickle.dumps({"data": np.array([Trap()])}))
    with pytest.raises(cx.InputError, match="asks to run"):
        cx.load_data("cifar100")
    assert not Path("sprung").exists()


def test_mnist_is_torchvisions_and_a_grid_holds_its_digits():
    Path("MNIST/raw").mkdir(parents=True)
    for path in Path("mnist").iterdir():
        Path("MNIST/raw", path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    theirs, ours = torchvision.datasets.MNIST(".", train=False), cx.load_data("mnist")
    assert (pixels(ours.split("test")) == theirs.data.numpy()).all() and ours == cx.load_data("MNIST")
    assert [label for _, label in listing(ours, "test")] == theirs.targets.tolist()

    labels = {picture.numpy().tobytes(): int(label) for picture, label in zip(theirs.data, theirs.targets, strict=True)}
    grids = cx.load_data("mnist::grid").split("test")
    assert grids
    for grid in grids:
        shown = [labels[Image.open(grid.path).crop(mark.box).tobytes()] for mark in grid.annotations]
        assert [f"digit {digit}" for digit in shown] == [mark.part for mark in grid.annotations]
        assert grid.class_name == "".join(map(str, sorted(shown)))


@pytest.mark.parametrize(
    ("name", "harm", "words"),
    [
        ("cars", "cars_test_annos_withlabels.mat", "lacks cars_test_annos_withlabels.mat"),
        ("cars", "devkit/cars_meta.mat!", "Unpack Stanford Cars again"),
        ("cub", "CUB_200_2011/train_test_split.txt!", "damaged or disagree.*Unpack CUB"),
        ("imagenet", "ILSVRC2012_devkit_t12/data/meta.mat", "lacks ILSVRC2012_devkit_t12/data/meta.mat"),
        ("places365", "places365_val.txt", "lacks places365_val.txt"),
        ("cifar100", "cifar-100-python/train!", "Unpack CIFAR-100 again"),
        ("mnist", "t10k-labels-idx1-ubyte.gz!", "Unpack MNIST again"),
        ("mnist::gird", "", "Did you mean 'grid'"),
        ("cub::grid", "", "has no task 'grid'. Leave it out"),
        ("elsewhere/CUB_200_2011", "", "Get CUB-200-2011 from https://.* so that elsewhere/CUB_200_2011 holds"),
    ],
)
def test_what_is_missing_or_cut_off_is_named(name, harm, words):
    if harm:
        path = Path(name, harm.removesuffix("!"))
        path.write_bytes(path.read_bytes()[:30]) if harm.endswith("!") else path.unlink()
    with pytest.raises(cx.InputError, match=words):
        cx.load_data(name)


@pytest.mark.parametrize(
    "name", ["cub", "cars", "imagenet::animals", "places365", "fitzpatrick17k", "cifar100", "mnist"]
)
def test_a_sample_has_the_first_photos_of_the_first_classes(name):
    whole, small = cx.load_data(name), cx.load_data(cx.cut_sample(name, "small", classes=2, train=2, test=1, side=64))
    assert small.classes == whole.classes[:2] and (len(small.split("train")), len(small.split("test"))) == (4, 2)
    for class_name in small.classes:
        before, after = (next(s for s in data.split("test") if s.class_name == class_name) for data in (whole, small))
        shrunk = np.asarray(Image.open(before.path).resize(after.size), float)
        assert abs(shrunk - np.asarray(Image.open(after.path))).mean() < 6 and min(after.size) <= 64
        assert after.labels == before.labels and before.columns.items() <= after.columns.items()
    with pytest.raises(cx.InputError, match="exists already"):
        cx.cut_sample(name, "small")


def test_the_commands_take_a_task(command):
    fit = [
        "fit",
        "cifar100::super-classes",
        "--method",
        "cbm",
        "--backbone",
        "tiny-birds",
        "--epochs",
        1,
        "--out",
        "run",
    ]
    assert command(*fit)[0] == 0
    status, output, _ = command("audit", "run", "cifar100::super-classes", "--sample", 0)
    assert status == 0 and "Fine accuracy" in output


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real samples are not here")
def test_the_real_samples():
    digits = cx.load_data(SHARED / "mnist")
    assert "".join(sample.class_name for sample in digits.split("train")[:6]) == "504192"
    cifar = cx.load_data(SHARED / "cifar100-small::super-classes")
    assert (len(cifar.classes), len(cifar.concepts), len(cifar.split("test"))) == (20, 100, 2000)
    # The supplement's Figure A-2 numbers these from 1.
    ray, shark, cockroach, beetle = (cifar.concepts[number - 1] for number in (68, 74, 25, 8))
    assert (ray.name, beetle.name) == ("ray", "beetle")
    assert ray.classes == shark.classes != cockroach.classes == beetle.classes

    cx.cut_sample(SHARED / "cub50", "cub50", train=1, test=1)
    ours, given = (
        cx.load_data("cub50", concepts=folder / "concepts.csv") for folder in (Path("cub50"), SHARED / "cub50")
    )
    assert set(ours.concepts) == {replace(c, name=english_name(c.name)) for c in given.concepts}


def write_attributes(shares):
    """Give the mock CUB these attributes, each with its percentage for the three species."""
    write_lines(Path("cub/attributes.txt"), enumerate(shares, 1))
    write_lines(
        Path("cub/CUB_200_2011/attributes/class_attribute_labels_continuous.txt"), zip(*shares.values(), strict=True)
    )
    Path("cub/CUB_200_2011/attributes/image_attribute_labels.txt").unlink()


def test_cubs_class_table_gives_concepts_in_the_papers_form_without_a_model(command):
    write_attributes(
        {
            "has_breast_color::buff": (90, 60, 10),
            "has_breast_color::red": (5, 70, 40),
            "has_breast_pattern::solid": (30, 80, 90),
            "has_breast_pattern::spotted": (40, 10, 0),
            "has_tail_shape::forked_tail": (50, 49, 99),
            "has_crown_color::blue": (0, 0, 0),
        }
    )
    assert command("concepts", "cub", "--recipe", "attributes", "--out", "made.csv")[0] == 0
    data = cx.load_data("cub", concepts="made.csv")
    first, second, third = data.classes
    assert {(c.name, c.part, c.classes) for c in data.concepts} == {
        ("spotted tan chest", "chest", (first,)),
        ("solid red chest", "chest", (second,)),
        ("forked tail", "tail", (first, third)),
    }
    assert "model-labelled" not in Path("made.csv.source.json").read_text()
    for place, out, words in (("cub", "made.csv", "--overwrite"), ("cars", "other.csv", "no copy of CUB")):
        status, _, error = command("concepts", place, "--recipe", "attributes", "--out", out)
        assert status == 2 and words in error


def test_the_papers_parts_are_scored_on_cubs_points_and_the_rest_are_counted():
    parts = {"head": {"crown", "forehead"}, "Chest": {"breast"}, "neck": {"nape", "throat"}, "feet": {"leg"}}
    parts |= {"feathers": {"back", "belly", "breast", "wing"}, "comb": set(), "": set()}
    species = cx.load_data("cub").classes
    write_table(Path("parts.csv"), ["class", "concept", "part"], [(species[0], f"red {p}", p) for p in parts])
    data = cx.load_data("cub", concepts="parts.csv")
    marks = data.samples[0].annotations
    for part, own in parts.items():
        assert {m.point for m in marks if m.part == part} == {m.point for m in marks if m.part in own}

    model = cx.fit(data, "cbm", backbone="tiny-birds", epochs=1, options={"validation": 0})
    for audited in (data, cx.load_data("cub")):
        audit = cx.audit(model, audited, sample=0, training_sample=0)
        assert audit.record()["unmarked"] == {"red comb": "comb", "red": None}
        assert sum("pointing" in row for row in audit.concepts.values()) == 5
        assert "mark for them: 2 (on comb, no part)" in {item.topic: item.text for item in audit.verdict}["maps"]
    comparison = cx.compare(data, "cbm", backbone="tiny-birds", epochs=1, seeds=1, trials=1)
    assert "mark for them: 2 (on comb, no part)" in repr(comparison)
