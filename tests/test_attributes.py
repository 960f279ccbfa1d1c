"""A table with a column for each attribute, on generated cells, and cross-validation."""

import csv
import logging
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

import concept_xai as cx
from concept_xai.data.dataset import Sample
from concept_xai.data.duplicates import with_clusters
from concept_xai.data.splits import assign_folds
from concept_xai.datasets.leaves_and_cells import cells_folder
from concept_xai.training.planning import plan_fit
from concept_xai.utils.messages import quiet

pytestmark = pytest.mark.usefixtures("brief_audits")
RED, BLUE, YELLOW = (f"cytoplasm: {colour}" for colour in ("red", "blue", "yellow"))
A, B, C = (f"train/type {kind}/000.jpg" for kind in "abc")


@pytest.fixture(scope="module")
def explained(cell_model, cells):
    return cell_model.explain([sample.path for sample in cells.split("test")])


@pytest.fixture(scope="module")
def audited(cell_model, cells):
    return cx.audit(cell_model, cells, sample=0)


@pytest.fixture
def read(tmp_path):
    for name in (A, B, C):
        (tmp_path / "images" / name).parent.mkdir(parents=True)
        shutil.copy(cells_folder() / "images" / name, tmp_path / "images" / name)

    def reading(text, **tables):
        (tmp_path / "own.csv").write_text(text)
        return cx.load_data(tmp_path / "images", labels=tmp_path / "own.csv", **tables)

    return reading


def columns(explanation, attribute):
    return [k for k, own in enumerate(explanation.attributes) if own == attribute]


def test_values_are_spelt_as_in_the_table_and_a_blank_is_unknown(read):
    data = read(f"Image;Cell  Size;Vacuole\n{A};Big;Y\n{B};small;yes\n{C}; ;No\n{A};big;Y\n{A};Big;\n{B};small.;Y")
    assert [c.name for c in data.concepts] == ["Cell Size: Big", "Cell Size: small", "Vacuole: No", "Vacuole: Y"]
    assert data.truth(data.samples).nan_to_num(-1).tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [-1, -1, 1, 0]]


def test_other_photos_and_other_columns_are_counted_in_notes(read, caplog):
    rows = [f"{A},type a,1,big", f"{B},Type B,1,small", f"{C},type c,1,big", "train/type a/001.jpg,type a,1,huge"]
    with caplog.at_level(logging.INFO, "concept_xai"):
        data = read("\n".join(["image,diagnosis,batch,size", *rows]))
    assert [c.name for c in data.concepts] == ["size: big", "size: small"]
    assert all(words in caplog.text for words in ("1 photos that are not in the data", "'diagnosis'", "'batch'"))
    assert "Did you mean" not in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"image,size\n{A},big\n{A},small", "row 3: an earlier row gives this photo another 'size'"),
        ("image,size\nx.jpg,big\ny.jpg,small", "there is no photo 'x.jpg'"),
        (f"image,class\n{A},type a\n{B},type b", "no column of attributes"),
        (f"file,size\n{A},big", "no header row"),
    ],
)
def test_tables_that_are_refused(read, text, message):
    with pytest.raises(cx.InputError, match=message):
        read(text)


def test_a_concept_table_can_give_the_values_a_part(read, tmp_path):
    (tmp_path / "concepts.csv").write_text("concept,part\nSize: big,cell\nsize: small,cell")
    data = read(f"image,size\n{A},big\n{B},small", concepts=tmp_path / "concepts.csv")
    assert [(c.name, c.part, c.attribute) for c in data.concepts] == [
        ("Size: big", "cell", "size"),
        ("size: small", "cell", "size"),
    ]


@pytest.mark.parametrize(
    ("teacher", "options", "chosen"), [(None, {}, ""), (None, {"subject": "cell"}, ""), ("names", {}, "names")]
)
def test_labels_alone_need_no_teacher(cells, teacher, options, chosen):
    plan = plan_fit(cells, teacher=teacher, options=options)
    assert (plan.method, plan.teacher.name) == ("focused", chosen)


@pytest.mark.parametrize("option", ["place_weight", "sight_weight"])
def test_a_weight_does_not_bring_in_a_teacher(cells, option):
    with pytest.raises(cx.InputError, match="need a teacher"):
        cx.fit(cells, backbone="tiny-birds", options={option: 1})


def test_one_value_of_each_attribute_is_present_and_the_sums_hold(explained):
    for attribute in set(explained.attributes):
        own = columns(explained, attribute)
        assert torch.allclose(explained.presence[:, own].sum(dim=1), torch.tensor(1.0), atol=1e-5)
        assert torch.equal(
            explained.scores[:, own] > 0, explained.presence[:, own] == explained.presence[:, own].amax(1, True)
        )
    assert torch.allclose(explained.offset + explained.maps.sum(dim=(2, 3)), explained.scores, atol=1e-3)
    assert torch.allclose(explained.bias + explained.scores @ explained.weights.T, explained.logits, atol=1e-3)


def test_setting_a_value_settles_the_others(explained):
    own, red = columns(explained, "cytoplasm"), explained.concepts.index(RED)
    for changes in ({RED: True}, {RED: False}, {RED: False, BLUE: False}):
        changed = explained.intervene(changes)
        assert ((changed.scores[:, own] > 0).sum(dim=1) == 1).all() and (
            (changed.scores[:, red] > 0) == changes[RED]
        ).all()
        assert torch.allclose(changed.presence[:, own].sum(dim=1), torch.tensor(1.0))
        assert torch.allclose(changed.bias + changed.scores @ changed.weights.T, changed.logits, atol=1e-3)
    denied, others = explained.intervene({RED: False}), [k for k in own if k != red]
    assert torch.equal(denied.scores[:, others].argmax(dim=1), explained.presence[:, others].argmax(dim=1))
    for first, second, together in [
        ({RED: True}, {BLUE: True}, {BLUE: True}),
        ({RED: False}, {BLUE: False}, {RED: False, BLUE: False}),
    ]:
        stepwise, at_once = explained.intervene(first).intervene(second), explained.intervene(together)
        assert stepwise.changes == together and torch.allclose(stepwise.logits, at_once.logits, atol=1e-4)
    for impossible in ({RED: True, BLUE: True}, dict.fromkeys((RED, BLUE, YELLOW), False)):
        with pytest.raises(cx.InputError, match="exactly one value of 'cytoplasm'"):
            explained.intervene(impossible)


def test_the_audits_figures_are_scikit_learns(explained, cells, audited):
    photos, training = cells.split("test"), cells.split("train")
    for attribute, row in audited.attributes.items():
        own = columns(explained, attribute)
        truth = cells.truth(photos)[:, own]
        known = ~truth.isnan().any(dim=1)
        true, said = truth[known].argmax(dim=1), explained.presence[known][:, own].argmax(dim=1)
        counts = {
            c: cells.truth([s for s in training if s.class_name == c])[:, own].nansum(dim=0) for c in cells.classes
        }
        usual = torch.stack([counts[s.class_name].argmax() for s in photos])[known]
        assert row["attribute_accuracy"].value == pytest.approx(100 * accuracy_score(true, said))
        assert row["attribute_f1"].value == pytest.approx(100 * f1_score(true, said, average="macro"))
        assert row["attribute_f1"].controls["usual_value"].value == pytest.approx(
            100 * f1_score(true, usual, average="macro")
        )
        assert row["atypical"].value == pytest.approx(100 * (true == said)[true != usual].double().mean().item())
    assert len(audited.attributes) == 3 and "granules" in audited.latex() and "granules,attribute_f1" in audited.csv()


class ByClass:
    """Gives each photo its class's usual values, whatever it shows."""

    def __init__(self, model, data):
        self.model, self.vocabulary = model, model.vocabulary
        self.usual = {
            c: data.truth([s for s in data.samples if s.class_name == c]).nanmean(dim=0) for c in data.classes
        }

    def explain(self, images):
        return replace(
            self.model.explain(images), presence=torch.stack([self.usual[Path(p).parent.name] for p in images])
        )


def test_the_verdict_tells_reading_from_guessing(cell_model, cells, audited):
    guessed = cx.audit(ByClass(cell_model, cells), cells, sample=0, training_sample=0)
    assert [{item.topic: item.trust for item in each.verdict}["attributes"] for each in (audited, guessed)] == [
        "yes",
        "no",
    ]


def test_compare_has_the_audits_attributes_and_its_black_box(cell_model, cells, audited, tmp_path):
    settings = {"backbone": "tiny-birds", "seeds": 1, "trials": 1, "options": {"validation": 0}, "out": tmp_path}
    table = cx.compare(cells, "focused,black-box", **settings)
    assert table.records()[1]["accuracy"] == pytest.approx(audited.metrics["accuracy"].controls["black_box"].value)
    rows = {row["attribute"]: row for row in csv.DictReader((tmp_path / "attributes.csv").read_text().splitlines())}
    for name, own in {"all": audited.metrics, **audited.attributes}.items():
        assert float(rows[name]["attribute_f1"]) == pytest.approx(own["attribute_f1"].value, abs=0.01)
        assert float(rows[name]["atypical"]) == pytest.approx(own["atypical"].value, abs=0.01)
    assert "granules" in table.latex() and cx.compare(cells, "focused,black-box", **settings).latex() == table.latex()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.integers(0, 200)), min_size=40, max_size=60))
def test_folds_keep_groups_and_copies_whole(rows):
    samples = [
        Sample(str(n), Path(), c, group=f"g{g}" if g % 2 else None, digest=f"d{d}") for n, (c, g, d) in enumerate(rows)
    ]
    samples += [Sample(f"own {n}", Path(), "a", digest=f"own {n}") for n in range(3)]
    with quiet(logging.ERROR):
        folds, backwards = (assign_folds(with_clusters(order), 3) for order in (samples, samples[::-1]))
    assert folds == backwards and set(folds.values()) == {0, 1, 2}
    for key in ("group", "digest"):
        pairs = {(getattr(s, key), folds[s.name]) for s in samples if getattr(s, key)}
        assert len(pairs) == len(dict(pairs))


def test_cross_validation_tests_every_photo_once(cells, command, tmp_path):
    folds = assign_folds(cells.samples, 3)
    assert set(Counter((folds[s.name], s.class_name) for s in cells.samples).values()) == {20}
    flags = [
        "--labels",
        cells_folder() / "attributes.csv",
        "--backbone",
        "tiny-birds",
        "--out",
        tmp_path,
        "--trials",
        1,
    ]
    status, said, _ = command(
        "compare",
        cells_folder() / "images",
        "--methods",
        "black-box,focused",
        "--set",
        "focused.epochs=2",
        "--folds",
        3,
        *flags,
    )
    assert status == 0 and "180 test photos" in said and "over 3 folds" in said and "photo by photo" in said
    with pytest.raises(cx.InputError, match="folds"):
        cx.compare(cells, folds=1)
