"""Concept generation, with a script in the place of the model."""

import csv
import json
import random
from pathlib import Path

import pytest
from fixtures.concept_tables import read_concepts
from fixtures.mock_server import MockServer, mock_completion
from hypothesis import given
from hypothesis import strategies as st

import concept_xai as cx
from concept_xai.clicking.session import ClickSession
from concept_xai.language.recipes import (
    RECIPES,
    RecipeInputs,
    clean_phrase,
    compose_concept,
    max_requests,
    phrase_key,
    unique_phrases,
)


def anything(request):
    """A seeded answer that fills its schema to the brim."""
    rng = random.Random(request.prompt)

    def make(schema):
        if schema["type"] == "object":
            assert schema["required"] == list(schema["properties"]) and schema["additionalProperties"] is False
            return {key: make(shape) for key, shape in schema["properties"].items()}
        if schema["type"] == "array":
            return [make(schema["items"]) for _ in range(schema["maxItems"] + 1)]
        return rng.choice(schema["enum"]) if "enum" in schema else "".join(rng.choices("aeioubcdfg", k=7))

    return make(request.schema)


def generate(script, classes=("heron", "stork"), **settings):
    with MockServer(script) as server:
        made = cx.generate_concepts(classes, cx.Chat(server.endpoint, "m"), **settings)
    return {concept.name: (concept.part, concept.classes) for concept in made.concepts}, server.received


@pytest.mark.parametrize("parts", [(), ("beak", "wing")])
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_keeps_within_the_count_that_it_names(recipe, parts, capsys):
    concepts, received = generate(anything, recipe=recipe, parts=parts)
    most = max_requests(recipe, RecipeInputs(["heron", "stork"], parts=parts))
    assert capsys.readouterr().out.startswith(f"The recipe {recipe} needs at most {most} requests")
    assert len(received) == most or (recipe == "categories" and len(received) < most)
    assert {name for _, owners in concepts.values() for name in owners} == {"heron", "stork"}
    assert all(part in parts if parts else name.endswith(f" {part}") for name, (part, _) in concepts.items())


def test_parts_times_attributes_drops_duplicates_and_what_no_class_has():
    def script(request):
        if "Which colours" in request.prompt:
            shapes = ["long", "Long", "hooked"] * ("the beak" in request.prompt)
            return {"colour": ["Gray", "grey", "red", "green"], "pattern": [], "shape": shapes}
        assert request.schema["properties"]["colour"]["enum"] == ["gray", "red", "green", "none"]
        if "its beak" in request.prompt:
            return {"colour": "red" if "White Stork" in request.prompt else "none", "shape": "long"}
        return {"colour": "gray", "shape": "an answer to no question"}

    concepts, _ = generate(script, ["001.heron", "002.White_Stork"], parts="beak, Wing,wings")
    both = ("001.heron", "002.White_Stork")
    assert concepts == {"long beak": ("beak", both), "red beak": ("beak", both[1:]), "gray wing": ("wing", both)}


def test_category_first_asks_a_class_only_about_the_parts_of_its_category():
    def script(request):
        keys, fish = request.schema["required"], "eel" in request.prompt
        if keys == ["group"]:
            return {"group": "fish" if fish else "bird"}
        if keys in (["parts"], ["features"]):
            return {"parts": ["fin" if fish else "beak"], "features": ["long"]}
        return {"feature": "long", "colour": "none" if fish else "red"}

    concepts, received = generate(script, ["eel", "stork"], recipe="categories", categories="fish,bird,mammal")
    assert concepts == {"long fin": ("fin", ("eel",)), "red long beak": ("beak", ("stork",))} and len(received) == 8


def signs(request):
    noun = "bumps" if "stork" in request.prompt else "Bump"
    return {"signs": [{"adjective": "=red", "noun": noun}, {"adjective": "none", "noun": "skin"}]}


def test_classes_that_the_concepts_cannot_tell_apart_are_named(capsys):
    concepts, _ = generate(
        lambda r: {"signs": []} if "007" in r.prompt else signs(r), ["heron", "stork", "007"], recipe="classes"
    )
    assert concepts == {"red bump": ("bump", ("heron", "stork"))}
    errors = capsys.readouterr().err
    assert "apart: heron and stork" in errors and "give them some: 007" in errors and "tell it nothing: 007" in errors


def test_an_unusable_reply_is_never_written_as_a_class_without_concepts(command, tmp_path):
    (classes := tmp_path / "classes.txt").write_text("\ufeffheron\r\n\r\n stork \r\nHeron\r\n")
    out = tmp_path / "concepts.csv"
    with MockServer(lambda r: mock_completion('{"si', "length") if "stork" in r.prompt else signs(r)) as server:
        line = ["concepts", classes, "--out", out, "--recipe", "classes", "--endpoint", server.endpoint, "--model", "m"]
        status, _, errors = command(*line)
        assert status == 2 and "1 of 2 replies are unusable (1 cut off), those about stork" in errors
        assert "--max-tokens" in errors and not out.exists()
        assert command(*line, "--skip-unanswered")[0] == 0 and len(server.received) == 3
    source = json.loads(Path(f"{out}.source.json").read_text())
    assert (source["labels"], source["model"], source["unanswered"]) == ("model-labelled", "m", ["stork"])
    assert out.read_text() == "class,concept,part\nheron,red bump,bump\n"


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_that_says_nothing_gives_no_table(recipe):
    with pytest.raises(cx.InputError, match="gave no concept"):
        generate(lambda request: {key: [] for key in request.schema["required"]}, recipe=recipe)


def test_the_command_writes_what_click_and_fit_read(bird_folder, command):
    with MockServer(anything) as server:
        line = ["concepts", "images", "--parts", "beak,wing", "--endpoint", server.endpoint, "--model", "m"]
        before = Path("concepts.csv").read_text()
        assert "at most 26 requests" in command(*line, "--dry-run")[1]
        assert "--overwrite" in command(*line)[2] and Path("concepts.csv").read_text() == before and not server.received
        assert "model-labelled by m" in command(*line, "--overwrite")[1]
        assert command(*line, "--out", "again.csv")[0] == 0 and len(server.received) == 26
    assert Path("again.csv").read_text() == Path("concepts.csv").read_text()
    assert not any(".jpg" in json.dumps(body) or "image_url" in json.dumps(body) for body in server.received)
    data = cx.load_data("images", concepts="concepts.csv", clicks="clicks.csv")
    assert cx.fit(data, backbone="tiny-birds", epochs=1).method == "focused"
    assert ClickSession(data, "mine.csv", 2, "tiny-birds", "cpu").state.question.part in ("beak", "wing")


def test_odd_class_names_are_no_formulas_and_read_back(tmp_path):
    classes = ["=SUM(A1)", "-x", 'say "hi", Жук', "NA"]
    with MockServer(anything) as server:
        made = cx.generate_concepts(classes, cx.Chat(server.endpoint, "m"), recipe="shared", parts=["@beak"])
    made.save(table := tmp_path / "c.csv")
    assert not [cell for row in csv.reader(table.read_text().splitlines()) for cell in row if cell[0] in "=+-@"]
    assert set(read_concepts(table, classes)) == set(made.concepts)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": "part"}, "Choose from"),
        ({"categories": "fish"}, "has no categories"),
        ({"parts": "beak,?"}, "cannot be one of the parts"),
        ({"classes": "photos/"}, "list of names"),
    ],
)
def test_bad_wishes_are_refused(settings, message):
    with pytest.raises(cx.InputError, match=message):
        generate(anything, **settings)


@given(st.lists(st.text(max_size=60) | st.text("-=+ .1)aAsgrey'\"", max_size=12), max_size=8))
def test_any_text_gives_distinct_phrases_that_a_table_keeps(texts):
    phrases = unique_phrases(texts)
    assert len({phrase_key(phrase) for phrase in phrases}) == len(phrases)
    for phrase in phrases + [concept.name for text in texts for concept in compose_concept("wing", text)]:
        assert phrase.isprintable() and phrase == " ".join(phrase.split()) and phrase[0] not in "=+-@"
    assert all(phrase in map(clean_phrase, texts) for phrase in phrases)
