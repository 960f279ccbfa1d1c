"""The model judge, played by a script that reads the coloured tiles from the picture that it is sent."""

import base64
import io
import json
import re

import numpy as np
import pytest
from fixtures.mock_server import MockResponse, MockServer, mock_completion
from fixtures.planted_models import faulty_model, tile_dataset
from PIL import Image
from sklearn.metrics import accuracy_score, cohen_kappa_score, recall_score

import concept_xai as cx
from concept_xai.auditing.edits import COLOURS
from concept_xai.auditing.judge_checks import JUDGE_CHECKS

pytestmark = pytest.mark.usefixtures("brief_audits")
JUDGED_METRICS = JUDGE_CHECKS.metrics
QUICK = {"sample": 0, "training_sample": 0, "top": 3}


def picture_of(request):
    return Image.open(io.BytesIO(base64.b64decode(request.picture.partition(",")[2])))


def truthful(request):
    bands = dict(zip(("top", "middle", "bottom"), np.array_split(np.asarray(picture_of(request), int), 3), strict=True))

    def seen(key):
        _, hue, part = key.split()
        return (np.abs(bands[part] - COLOURS[hue]).max(axis=2) < 30).mean() > 0.04

    return {"seen": "tiles", **{key: "yes" if seen(key) else "no" for key in request.schema["required"][1:]}}


def judged(script, name="perfect", data=None, photos=80, **settings):
    with MockServer(script) as server:
        judge = cx.Judge(cx.Chat(server.endpoint, "<eye>", concurrency=1), photos=photos)
        return cx.audit(faulty_model(name), data or tile_dataset(), judge=judge, **QUICK | settings)


def finding(result):
    return next(each for each in result.verdict if each.topic == "judge")


def test_a_truthful_judge_gives_the_figures_of_the_labels_and_leaves_those_alone():
    result = judged(truthful, "recites the class", sample=10)
    metrics = result.metrics
    assert set(JUDGED_METRICS) <= set(metrics) and metrics["judge_kappa"].value == pytest.approx(1)
    assert (
        metrics["judged_precision"].value == pytest.approx(metrics["precision"].value)
        and metrics["precision"].value < 96
    )
    assert metrics["judged_precision"].beats("random") and metrics["judged_recall"].value > 95
    assert metrics["judged_pointing"].value == 100 and finding(result).trust == "yes"
    plain = cx.audit(faulty_model("recites the class"), tile_dataset(), **QUICK | {"sample": 10}).record()
    assert plain["metrics"] == {name: m for name, m in result.record()["metrics"].items() if name not in JUDGED_METRICS}
    assert "model_judge" not in plain and not set(JUDGED_METRICS) & set(plain["skipped"])
    assert all("model-labelled by <eye>, lenient" in metrics[name].note for name in JUDGED_METRICS)
    assert "model-labelled by &lt;eye&gt;" in result.html() and "model-labelled by \\<eye\\>" in result.markdown()


def test_refusals_and_nonsense_are_counted_and_never_taken_for_no(capsys):
    faults = [mock_completion(None, refusal="No.")] * 3 + [
        mock_completion('{"seen": "a"}'),
        mock_completion("{", "length"),
    ]
    result = judged(lambda request: faults.pop() if faults else truthful(request), photos=20)
    record = result.record()["model_judge"]
    assert record["faults"] == {"refused": 3, "cut off": 1, "malformed": 1} and record["requests"] == 20
    assert sum(set(answers.values()) == {None} for answers in record["answers"].values()) == 5
    assert (result.metrics["judged_precision"].value, result.metrics["judged_precision"].n) == (100, 15)
    assert result.metrics["judge_agreement"].value == 100 and 65 < result.metrics["judge_answered"].value < 85
    assert all(
        "5 of 20 replies were unusable (3 refused" in text for text in (finding(result).text, capsys.readouterr().err)
    )


def test_a_judge_that_never_answers_gives_no_figure():
    result = judged(lambda _: mock_completion("Yes."), photos=12)
    assert set(JUDGED_METRICS) - set(result.skipped) == {"judge_answered"} and finding(result).trust == "unknown"
    json.dumps(result.record(), allow_nan=False)


def test_agreement_is_scikit_learns_and_maps_are_scored_only_where_the_judge_says_yes():
    def blind_to_red(request):
        return {
            key: "no" if "red" in key else "yes" if "blue" in key else answered
            for key, answered in truthful(request).items()
        }

    result, labels = judged(blind_to_red, photos=30), {sample.name: sample.labels for sample in tile_dataset().samples}
    answers = result.record()["model_judge"]["answers"]
    true, answered = zip(
        *((labels[photo][k], yes) for photo, each in answers.items() for k, yes in each.items()), strict=True
    )
    expected = [
        accuracy_score(true, answered),
        recall_score(true, answered),
        recall_score(true, answered, pos_label=False),
    ]
    found = [result.metrics[f"judge_{name}"].value / 100 for name in ("agreement", "sensitivity", "specificity")]
    assert found == pytest.approx(expected) and len(answers) == 30
    assert result.metrics["judge_kappa"].value == pytest.approx(cohen_kappa_score(true, answered))
    nothing = judged(lambda request: dict.fromkeys(request.schema["required"], "no"), photos=12)
    assert nothing.metrics["judged_precision"].value == 0 and "confirms" in nothing.skipped["judged_pointing"]


@pytest.mark.parametrize("tables", [("concepts", "labels"), ("concepts",), ()])
def test_a_judge_that_says_yes_to_everything_earns_no_trust(tables):
    result = judged(
        lambda request: dict.fromkeys(request.schema["required"], "yes"), data=tile_dataset(tables), photos=20
    )
    assert result.metrics["judged_precision"].value == 100 and finding(result).trust == "unknown"
    assert ("judge_kappa" in result.metrics, "judged_recall" in result.metrics) == ("labels" in tables, bool(tables))


def test_the_command_sends_pixels_and_concepts_alone_and_pays_once(bird_folder, focused, command):
    focused.save("run")
    for path in (bird_folder / "images").rglob("*.jpg"):
        (exif := Image.Exif())[0x010E] = "a private note"
        Image.open(path).save(path, exif=exif)
    requests = []
    with MockServer(lambda r: requests.append(r) or dict.fromkeys(r.schema["required"], "yes")) as server:
        line = [
            "audit",
            "run",
            "images",
            "--sample",
            0,
            "--training-sample",
            0,
            "--json",
            "a.json",
            "--judge-photos",
            4,
        ]
        assert "--endpoint" in command(*line)[2]
        line += ["--endpoint", server.endpoint, "--model", "m", "--subject", "bird"]
        assert "Judging 4 photos: 4 requests to m" in command(*line)[1]
        assert "0 requests, and 4 from the cache" in command(*line)[1]
        assert "model-labelled by m, strict" in " ".join(command(*line, "--strict")[1].split())
    assert [("say yes." in r.prompt, "say no." in r.prompt) for r in requests] == [(1, 0)] * 4 + [(0, 1)] * 4
    assert not any(name in r.prompt for r in requests for name in (*focused.classes, ".jpg"))
    assert not any(picture_of(r).getexif() for r in requests)
    concepts = [re.sub(r"^\d+\. ", "", key) for key in requests[0].schema["required"][1:]]
    assert concepts == sorted(concepts) and json.loads((bird_folder / "a.json").read_text())["model_judge"]["strict"]


def test_a_server_that_fails_and_a_model_without_names_stop_the_audit(small):
    with pytest.raises(cx.InputError, match="pictures"):
        judged(lambda _: MockResponse("image input is not supported", 400))
    unnamed = cx.fit(cx.load_data("images"), "bi-ice", backbone="tiny-birds", epochs=1)
    with MockServer(truthful) as server, pytest.raises(cx.InputError, match="no named concept"):
        cx.audit(unnamed, small, judge=cx.Judge(cx.Chat(server.endpoint, "m")))
    assert not server.received
