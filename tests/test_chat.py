"""The chat client, against a scripted server on this machine."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import pytest
from fixtures.mock_server import MockResponse, MockServer, mock_completion

import concept_xai as cx
from concept_xai.language import chat as chat_module
from concept_xai.language.chat import STRING_SCHEMA, Request, ask, find_key, object_schema

KEY = "sk-test-0123456789abcdef"
REQUESTS = [Request(f"number {number}", object_schema({"echo": STRING_SCHEMA})) for number in range(8)]


@pytest.fixture(autouse=True)
def _own_replies(tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPT_XAI_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are noted instead of made."""
    noted = []
    monkeypatch.setattr(time, "sleep", noted.append)
    return noted


def echo(request):
    return {"echo": request.prompt}


def first(*responses):
    """A script that gives these, and then echoes."""
    rest = list(responses)
    return lambda request: rest.pop(0) if rest else echo(request)


def answers(server, requests=REQUESTS, **settings):
    return [
        reply.fault or reply.answer["echo"] for reply in ask(cx.Chat(server.endpoint, "m", **settings), requests, "")
    ]


def test_replies_keep_their_order_and_no_more_run_at_once_than_allowed():
    together, running, most = threading.Barrier(4, timeout=30), set(), []

    def script(request):
        running.add(request.prompt)
        together.wait()  # passes only if four are under way
        most.append(len(running))
        together.wait()
        running.remove(request.prompt)
        return echo(request)

    with MockServer(script) as server:
        assert answers(server, REQUESTS + REQUESTS[:2]) == [request.prompt for request in REQUESTS + REQUESTS[:2]]
    assert max(most) == 4 and len(server.received) == 8
    body = server.received[0]
    assert body["response_format"]["json_schema"]["strict"] and (body["temperature"], body["max_tokens"]) == (0, 2048)


def test_a_429_is_repeated_after_the_time_that_it_names(waits):
    with MockServer(first(*[MockResponse("{}", 429, {"Retry-After": "17"})] * 2)) as server:
        assert answers(server, REQUESTS[:1]) == ["number 0"]
    assert waits == [17, 17] and len(server.received) == 3


@pytest.mark.parametrize("status", [429, 500, 503])
def test_retries_are_bounded_and_the_job_stops(status, waits):
    broken = MockResponse(json.dumps({"error": {"message": "not\x1b[2J now"}}), status)
    with (
        MockServer(lambda _: broken) as server,
        pytest.raises(cx.InputError, match=rf"answered {status} \(not \[2J now\)"),
    ):
        answers(server, retries=2, concurrency=1)
    assert len(server.received) == 3 and len(waits) == 2 and waits[0] < waits[1]


def test_a_500_and_a_broken_connection_are_repeated(waits):
    with MockServer(
        first(MockResponse("oops", 500), MockResponse('{"choi', headers={"Content-Length": "900"}))
    ) as server:
        assert answers(server, REQUESTS[:1]) == ["number 0"] and len(server.received) == 3


@pytest.mark.parametrize(("status", "fix"), [(400, "structured output"), (401, "--key-variable"), (404, "/v1")])
def test_a_mistake_is_not_repeated_and_gets_its_fix(status, fix):
    with MockServer(lambda _: MockResponse("no", status)) as server, pytest.raises(cx.InputError, match=fix):
        answers(server, concurrency=1)
    assert len(server.received) == 1


def test_a_silent_server_times_out(waits):
    over = threading.Event()
    with MockServer(lambda _: over.wait(60)) as server:
        with pytest.raises(cx.InputError, match="did not answer in time"):
            answers(server, timeout=0.2, retries=1, concurrency=1)
        over.set()
    assert len(waits) == 1


def test_a_server_that_has_stopped_is_named():
    with MockServer(echo) as server:
        pass
    with pytest.raises(cx.InputError, match=f"Cannot reach {server.endpoint}"):
        answers(server, retries=0)


FAULTS = [
    ("cut off", mock_completion('{"echo": "num', "length")),
    ("cut off", mock_completion(None, "length")),
    ("refused", mock_completion(None, refusal="No.")),
    ("refused", mock_completion("", "content_filter")),
    ("refused", MockResponse('{"error": {"code": "content_policy_violation", "message": "No."}}', 400)),
    *(
        ("malformed", mock_completion(text))
        for text in ("", None, "I am sorry.", '{"echo": 1}', "{}", "[]", "[" * 10**5)
    ),
    *(("malformed", MockResponse(text)) for text in ("", "<html>", "null", '{"choices": []}', '{"choices": [7]}')),
]


def test_faults_are_told_apart_and_only_they_are_asked_again():
    requests = [Request(str(number), REQUESTS[0].schema) for number in range(len(FAULTS) + 2)]
    with MockServer(first(*(response for _, response in FAULTS))) as server:
        assert answers(server, requests, concurrency=1)[:-2] == [fault for fault, _ in FAULTS]
        assert answers(server, requests) == [request.prompt for request in requests]
    assert len(server.received) == 2 * len(FAULTS) + 2


def test_the_count_comes_first_and_the_cache_follows_what_changes_an_answer(capsys, tmp_path):
    with MockServer(lambda request: {"echo": capsys.readouterr().out}) as server:
        assert "3 requests to m at" in answers(server, REQUESTS[:3], concurrency=1)[0]
        assert "2 requests to m" in answers(server, REQUESTS[:5], concurrency=1, timeout=9, max_tokens=50)[3]
        answers(server, REQUESTS[:1], temperature=1)
        ask(cx.Chat(server.endpoint, "other"), [REQUESTS[0], Request("number 0", REQUESTS[0].schema, "data:,a")], "")
        assert len(server.received) == 8
        for path in (tmp_path / "cache/replies-1").iterdir():
            path.write_text('{"answer": {"ec')
        answers(server, REQUESTS[:2])
    assert len(server.received) == 10


@pytest.mark.parametrize(
    ("thought", "expected"),
    [
        ("<think>\n\n</think>\n\n", "a </think> b"),
        ('\n<think>Perhaps {"echo": "no"}.\nNo.</think>', "a </think> b"),
        ("The template opened this thought.</think>\n```json\n", "a </think> b"),
        ("[THINK]Well.[/THINK]", "a </think> b"),
        ("", "a </think> b"),
        ("<think>It never ends, so this is a draft: ", "malformed"),
    ],
)
def test_reasoning_in_front_of_the_answer_is_passed_over(thought, expected):
    content = thought + '{"echo": "a </think> b"}' + "\n```" * ("```" in thought)
    with MockServer(lambda _: mock_completion(content)) as server:
        assert answers(server, REQUESTS[:1]) == [expected]


def test_a_reasoning_effort_is_sent_only_if_given_and_has_its_own_answers():
    with MockServer(echo) as server:
        for effort in (None, "none", "high", "none", None):
            answers(server, REQUESTS[:1], reasoning_effort=effort)
        with pytest.raises(cx.InputError, match="Choose from: none, "):
            answers(server, reasoning_effort="off")
    assert [body.get("reasoning_effort", "absent") for body in server.received] == ["absent", "none", "high"]


def test_an_answer_keeps_the_name_that_it_has_in_users_caches():
    place = chat_module._cache_path(cx.Chat("http://localhost:8080/v1", "m"), REQUESTS[0])
    assert place.parts[-2:] == ("replies-1", "7e1bf61c248e181467058a8c.json")


def test_replies_under_way_are_kept_when_another_request_fails():
    together, failed = threading.Barrier(2, timeout=30), threading.Event()

    def script(request):
        if len(server.received) <= 2 and not failed.is_set():
            together.wait()
            if request.prompt == "number 0":
                failed.set()
                return MockResponse("no", 400)
            failed.wait()
        return echo(request)

    with MockServer(script) as server:
        with pytest.raises(cx.InputError, match="a rerun goes on"):
            answers(server, REQUESTS[:2])
        assert answers(server, REQUESTS[:2]) == ["number 0", "number 1"] and len(server.received) == 3


@pytest.mark.parametrize(("stop", "repeated"), [(signal.SIGINT, 0), (signal.SIGKILL, 1)])
def test_a_stopped_job_resumes_without_paying_twice(stop, repeated):
    def script(request):
        if len(server.received) == 4:
            job.send_signal(stop)
            job.stderr.readline()  # it has taken the signal, or has died
        return echo(request)

    code = """import logging, signal, sys
from concept_xai.language.chat import STRING_SCHEMA, Chat, Request, ask, object_schema
signal.signal(signal.SIGINT, signal.default_int_handler)
logging.getLogger("concept_xai").setLevel("WARNING")
requests = [Request(f"number {number}", object_schema({"echo": STRING_SCHEMA})) for number in range(8)]
ask(Chat(sys.argv[1], "m", concurrency=1), requests, "")"""
    with MockServer(script) as server:
        with subprocess.Popen([sys.executable, "-c", code, server.endpoint], stderr=subprocess.PIPE) as job:
            assert job.wait(60) != 0 and len(server.received) < 8
        assert answers(server) == [request.prompt for request in REQUESTS]
    assert len(server.received) == 8 + repeated


def test_nothing_is_sent_if_the_answers_could_not_be_kept(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with MockServer(echo) as server, pytest.raises(cx.InputError, match="Cannot write"):
        answers(server)
    assert not server.received


def test_the_key_is_sent_and_stands_nowhere_else(monkeypatch, tmp_path, capsys, caplog):
    monkeypatch.setenv("MY_KEY", f" {KEY}\n")
    caplog.set_level(logging.DEBUG)
    quoting = first(
        {"echo": f"your key is {KEY}"}, MockResponse(json.dumps({"error": {"message": f"Bad {KEY}."}}), 401)
    )
    with MockServer(quoting) as server, pytest.raises(cx.InputError, match=r"Bad \*\*\*") as caught:
        answers(server, key_variable="MY_KEY", concurrency=1)
    assert server.received[0]["authorization"] == f"Bearer {KEY}"
    files = [path.read_text() for path in tmp_path.rglob("*.json")]
    chat = cx.Chat(server.endpoint, "m", key_variable="MY_KEY")
    texts = [*capsys.readouterr(), caplog.text, *traceback.format_exception(caught.value), repr(vars(chat)), *files]
    assert files and not [text for text in texts if KEY in text]


def test_a_key_for_openai_goes_to_no_other_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for host in ("https://api.openai.com.example", "https://notapi.openai.com.example", "http://api.openai.com"):
        assert find_key(f"{host}/v1", None) == ""
    assert find_key("https://eu.api.openai.com/v1", None) == KEY and find_key("http://localhost:1/v1", None) == ""


@pytest.mark.parametrize("variable", [None, "OWN_KEY"])
def test_a_server_that_the_user_names_gets_nothing_of_openais_environment(monkeypatch, variable):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nAuthorization: private")
    monkeypatch.setenv("OWN_KEY", KEY)
    with MockServer(lambda _: {}) as server:
        ask(cx.Chat(server.endpoint, "m", key_variable=variable), [Request(f"hello {variable}", object_schema({}))], "")
    (headers,) = server.headers
    assert "private" not in str(headers) and (KEY in str(headers)) == bool(variable)


def test_only_the_named_server_hears_anything(monkeypatch, command, tmp_path):
    (classes := tmp_path / "classes.txt").write_text("heron\nstork\n")
    with MockServer(echo) as other, MockServer(first(MockResponse("", 307, {"Location": other.endpoint}))) as server:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.endpoint)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        status, _, errors = command("concepts", classes, "--out", tmp_path / "c.csv", "--model", "m")
        assert status == 2 and "--endpoint" in errors
        with pytest.raises(cx.InputError, match="points to another address"):
            answers(server, concurrency=1)
        assert answers(server, REQUESTS[:1]) == ["number 0"]
    assert not other.received


@pytest.mark.parametrize(
    ("endpoint", "settings", "message"),
    [
        *((endpoint, {}, "not an address") for endpoint in ("", None, "localhost:80", "http://", "http://localhost:x")),
        (f"http://me:{KEY}@localhost/v1", {}, "password"),
        (f"http://localhost/v1?key={KEY}", {}, "password"),
        ("http://localhost/v1", {"key_variable": KEY}, "is not set"),
        ("http://localhost/v1", {"timeout": float("nan")}, "timeout is nan"),
        ("http://localhost/v1", {"concurrency": 0}, "from 1 to 64"),
        ("http://localhost/v1", {"retries": 1.5}, "whole number"),
    ],
)
def test_bad_settings_are_refused_at_once(endpoint, settings, message):
    with pytest.raises(cx.InputError, match=message) as caught:
        cx.Chat(endpoint, "m", **settings)
    assert KEY not in str(caught.value)


def test_a_key_that_cannot_be_a_header_is_not_quoted(monkeypatch):
    monkeypatch.setitem(os.environ, "OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(cx.InputError, match="Copy it again") as caught:
        cx.Chat("http://localhost/v1", "m", key_variable="OPENAI_API_KEY")
    assert KEY not in str(caught.value)


def test_openai_gets_its_own_name_for_the_token_limit(monkeypatch):
    monkeypatch.setattr(chat_module, "is_openai", lambda _: True)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with MockServer(echo) as server:
        answers(server, REQUESTS[:1], max_tokens=99)
    assert server.received[0]["max_completion_tokens"] == 99 and "max_tokens" not in server.received[0]


def test_a_model_that_refuses_a_temperature_is_asked_without_one():
    refusal = {"error": {"message": "Unsupported value: 'temperature' does not support 0 with this model."}}

    def script(request):
        return MockResponse(json.dumps(refusal), 400) if "temperature" in server.received[-1] else echo(request)

    with MockServer(script) as server:
        assert answers(server, concurrency=1) == answers(server) == [request.prompt for request in REQUESTS]
    assert ["temperature" in body for body in server.received] == [True] + [False] * len(REQUESTS)

    with MockServer(lambda _: MockResponse(json.dumps(refusal), 400)) as server, pytest.raises(cx.InputError):
        answers(server, concurrency=1)
    assert len(server.received) == 2
