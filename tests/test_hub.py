"""Runs load from the hub, which a server on the loopback address plays."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

import concept_xai as cx
from concept_xai.training.runs import fetch_run_file

STORED = Path(__file__).parent / "stored"
NAME, FIRST, SECOND = "hf-hub:someone/birds", "1" * 40, "2" * 40


def files_of(run):
    return {"README.md": b"a card", **{file.name: file.read_bytes() for file in (STORED / run).iterdir()}}


class StandIn(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, (_, _, repository, _, revision, file) = self.server, map(unquote, self.path.split("/"))
        commit = hub.refs.get(revision, revision)
        body = hub.commits.get(commit, {}).get(file)
        if repository != "birds":
            status, error = {"gated": (403, "GatedRepo")}.get(repository, (401, "RepoNotFound"))
        elif body is None:
            status, error = 404, "EntryNotFound" if commit in hub.commits else "RevisionNotFound"
        else:
            status, error = 200, None
        self.send_response(status)
        headers = (
            {"X-Error-Code": error} if error else {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        )
        for key, value in {**headers, "Content-Length": 0 if error else len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and not error:
            hub.fetched.append(file)
            hub.refs |= hub.pushed
            self.wfile.write(body)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`someone/birds` has two commits. The refs in `pushed` take effect once a file has been fetched."""
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.commits = {FIRST: files_of("format-2/bi-ice"), SECOND: files_of("format-2/lcbm")}
        server.refs, server.pushed, server.fetched = {"main": FIRST, "refs/pr/1": SECOND}, {}, []
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_two_files_are_fetched_and_only_once(hub, command):
    photo = STORED / "bird.png"
    assert cx.load(NAME).explain(photo).records() == cx.load(STORED / "format-2/bi-ice").explain(photo).records()
    assert command("explain", NAME, photo)[:2] == command("explain", STORED / "format-2/bi-ice", photo)[:2]
    assert hub.fetched == ["config.json", "model.safetensors"]


def test_both_files_come_from_one_commit_and_the_next_load_gets_the_newer_one(hub):
    hub.pushed = {"main": SECOND}
    assert [cx.load(NAME).method for _ in range(2)] == ["bi-ice", "lcbm"]


@pytest.mark.parametrize("revision", [SECOND, "refs/pr/1"])
def test_a_revision_can_be_named(hub, revision):
    assert cx.load(f"{NAME}@{revision}").method == "lcbm"


def test_an_update_that_breaks_off_leaves_the_older_copy_in_use(hub, monkeypatch, capsys):
    cx.load(NAME)
    hub.refs["main"] = SECOND
    fetch_run_file(NAME, "config.json")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert cx.load(NAME).method == "bi-ice" and FIRST[:8] in capsys.readouterr().err
    assert cx.load(NAME).method == "lcbm"


def test_a_downloaded_run_opens_without_the_hub(hub, monkeypatch):
    cx.load(NAME)
    hub.shutdown()
    hub.server_close()
    assert cx.load(NAME).method == "bi-ice"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert cx.load(NAME).method == "bi-ice"
    with pytest.raises(cx.InputError, match="has not been downloaded"):
        cx.load(f"{NAME}@v2")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("someone/private", {}, "does not exist, or is private"),
        ("someone/gated", {}, "is gated"),
        ("someone/birds@v9", {}, "no branch, tag or commit called 'v9'"),
        ("birds", {}, "Write hf-hub:OWNER/NAME"),
        ("someone/birds", {"config.json": None}, "has no config.json"),
        ("someone/birds", {"config.json": b'{"model_type": "vit"}'}, "holds no run"),
        ("someone/birds", {"model.safetensors": None}, "has no model.safetensors"),
    ],
)
def test_what_is_no_run_gets_one_line_and_no_weights_are_fetched(hub, command, name, files, message):
    hub.commits[FIRST] |= files
    status, _, errors = command("explain", f"hf-hub:{name}", STORED / "bird.png")
    assert (
        status == 2 and message in errors and len(errors.splitlines()) == 1 and "model.safetensors" not in hub.fetched
    )


def test_nothing_is_written_to_the_hubs_cache(hub, command):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    model = cx.load(NAME)
    pair = next(f"{concept.name}=wheel" for concept in model.vocabulary if concept.discovered)
    before, snapshot = contents(), Path("cache/models--someone--birds/snapshots", FIRST)
    for run in (NAME, snapshot):
        assert "hf download" in command("rename", run, pair)[2]
        assert command("export", run, "--card")[0] == 2
        with pytest.raises(cx.InputError, match="hf upload"):
            model.save(run, overwrite=True)
    assert contents() == before
    model.save("mine")
    assert command("rename", "mine", pair)[0] == command("export", NAME, "--card", "card.md")[0] == 0
