"""A model card tells the truth about its own run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import concept_xai as cx
from concept_xai.exporting.audit_file import migrate_audit

pytestmark = pytest.mark.usefixtures("brief_audits")
STORED = Path(__file__).parent / "stored"
OLD_RUN, OLD_AUDIT = STORED / "format-4-gates/focused", STORED / "audit-1.json"  # both by release 0.6.0


@pytest.fixture
def run(tmp_path):
    return Path(shutil.copytree(OLD_RUN, tmp_path / "run"))


def test_a_card_has_the_audits_figures_and_doubts_and_refuses_another_fits(
    focused, birds, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    focused.save("run")
    result = cx.audit(focused, replace(birds, samples=birds.samples[::6]), sample=0, training_sample=0)
    Path("audit.json").write_text(json.dumps(result.record()))
    assert command("export", "run", "--card", "--audit", "audit.json")[::2] == (0, "")
    card, pointing = ModelCard.load("run/README.md"), result.metrics["pointing"]
    assert card.data.library_name == "concept-xai" and card.data.license is None
    assert f"| Pointing (%) | {pointing.value:.1f} | {pointing.low:.1f} to {pointing.high:.1f} |" in card.text
    assert f"swapped {pointing.controls['swapped'].value:.1f}" in card.text
    assert "`clicks`" in card.text and "generated birds, which are drawings" in card.text
    limits = card.text.partition("## Limits")[2].partition("## Figures")[0]
    assert all((item.question in limits) == (item.trust != "yes") for item in result.verdict)
    assert cx.model_card(cx.load("run"), result) == Path("run/README.md").read_text(encoding="utf-8")
    (other := cx.load("run")).head.bias.data[0] += 0.01
    with pytest.raises(cx.InputError, match="another run: its weights differ"):
        cx.model_card(other, "audit.json")


def test_migrating_an_audit_adds_the_keys_that_it_lacks_and_changes_no_other():
    old = json.loads(OLD_AUDIT.read_text(encoding="utf-8"))
    assert migrate_audit(old) == old | {"model": "", "run_digest": None, "attributes": {}, "confusion": {}}
    current = old | {"model": "a run", "run_digest": "1f", "attributes": {"shape": {}}, "confusion": {"a": {}}}
    assert migrate_audit(current) == current


def test_an_older_audit_is_used_with_a_warning_if_its_names_fit(run, command):
    status, _, errors = command("export", run, "--card", "--audit", OLD_AUDIT)
    text = (run / "README.md").read_text(encoding="utf-8")
    assert status == 0 and "may be of another fit" in errors and "could not be confirmed" in text
    assert "| Accuracy (%) | 93.3 | 80.0 to 100.0 | 15 | majority 33.3, random concepts 80.0, black box 80.0 |" in text
    with pytest.raises(cx.InputError, match="another run: this one has no"):
        cx.model_card(cx.load(STORED / "format-5-findings/focused"), OLD_AUDIT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "no audit"),
        ("{", "no audit"),
        ('{"concept_xai_audit": 1}', "damaged"),
        ('{"concept_xai_audit": 2}', "newer"),
    ],
)
def test_a_file_that_is_no_audit_is_refused(run, command, text, message):
    (run / "audit.json").write_text(text)
    status, _, errors = command("export", run, "--card", "--audit", run / "audit.json")
    assert status == 2 and message in errors and not (run / "README.md").exists()


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("format-2/black-box", ["with no concepts", "cannot flag"]),
        ("format-2/bi-ice", ["discovered by the model", "have no map"]),
        ("format-2/pcbm-h", ["goes around the concepts"]),
        ("format-5/focused", ["model-labelled", "only the centre square"]),
        ("format-5-attributes/focused", ["All 7 are values of attributes", "**Teacher:** None", "*To fill in: where"]),
        ("format-5-findings/focused", ["(finding)", "the whole of a photo, at 128 by 64"]),
    ],
)
def test_without_an_audit_a_card_says_so_and_describes_its_kind_of_run(name, facts):
    text, plain = (cx.model_card(cx.load(STORED / each)) for each in (name, "format-5-colours/focused"))
    assert "Audit: not run." in text and all(fact in text for fact in facts) and facts[0] not in plain


def test_names_stay_text_and_folders_lose_their_paths():
    model, name = cx.load(STORED / "format-5/focused"), "<b>x</b> [a](b) | *c* `d`\n---\n# e: {f}"
    model.classes[0], model.run_name = name, name
    model.vocabulary = (replace(model.vocabulary[0], name=name, part=name), *model.vocabulary[1:])
    model.backbone.origin = replace(model.backbone.origin, name="/home/someone/models/vit")
    model.options = replace(model.options, names_model="~/someone/siglip")
    card = ModelCard(cx.model_card(model))
    page = MarkdownIt().render(card.text)
    assert page.count("&lt;b&gt;x&lt;/b&gt; [a](b) | *c* `d` --- # e: {f}") == 4 and "someone" not in page
    assert set(card.data.to_dict()) == {"library_name", "pipeline_tag", "tags"}


def test_a_card_is_replaced_until_its_owner_edits_it(run, command):
    card = run / "README.md"
    assert command("export", run, "--card")[0] == command("export", run, "--card")[0] == 0
    written = card.read_text(encoding="utf-8")
    for text in (written.replace("*To fill in.*", "MIT."), written + "Thanks.\n", "# My notes\n"):
        card.write_text(text, encoding="utf-8")
        status, _, errors = command("export", run, "--card")
        assert status == 2 and "--overwrite" in errors and card.read_text(encoding="utf-8") == text
    assert command("export", run, "--card", "--overwrite")[0] == 0 and card.read_text(encoding="utf-8") == written


@pytest.mark.parametrize("edit", ["", "Thanks.\n"])
def test_another_model_in_the_folder_retires_the_card_and_keeps_any_edits(run, command, edit):
    command("export", run, "--card")
    with (run / "README.md").open("a", encoding="utf-8") as card:
        card.write(edit)
    text, other = (run / "README.md").read_bytes(), cx.load(STORED / "format-2/black-box")
    other.save(run, overwrite=True)
    assert not (run / "README.md").exists() and [file.read_bytes() for file in run.glob("*.md")] == [text] * bool(edit)

    command("export", run, "--card")
    other.save(run, overwrite=True)
    assert (run / "README.md").exists()  # it still describes the model


def test_export_needs_an_output_and_spares_what_it_reads(run, command):
    audit = shutil.copy(OLD_AUDIT, run)
    for arguments, message in [
        ([], "Say what to write"),
        (["--onnx", run / "model.onnx", "--audit", audit], "for the card"),
        (["--card", run / "config.json", "--overwrite"], "part of a run"),
        (["--card", audit, "--audit", audit, "--overwrite"], "to read"),
    ]:
        status, _, errors = command("export", run, *arguments)
        assert status == 2 and message in errors
