"""Who may use the server."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from starlette.datastructures import Headers

from ccbm.serve.inbox import Inbox
from ccbm.serve.web.access import Access
from tests.support.commands import cc
from tests.support.photos import png
from tests.support.server import serving

POST = """async ([url, bytes, options]) => {
    const reply = await fetch(url, { method: "POST", body: new Uint8Array(bytes), ...options }).catch(() => null);
    return reply && [reply.status, reply.headers.get("X-Model-Task"), await reply.text()];
}"""


@contextmanager
def other_site(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


@pytest.fixture(scope="module")
def server(trained, tmp_path_factory):
    inbox = Inbox(tmp_path_factory.mktemp("inbox"))
    flags = ["--allow-host", "Proxy.example:8443", "--allow-origin", "HTTPS://Shop.example:443/"]
    with serving(trained.path / "head.onnx", "--inbox", inbox.folder, *flags) as client:
        client.inbox = inbox
        yield client


def labels(inbox):
    return [photo.label for photo in inbox.photos()]


def test_a_page_on_another_origin_can_neither_relabel_nor_fill_the_inbox(page, server, tmp_path):
    server.post("/inbox?label=sun", content=png("sun")).raise_for_status()
    with other_site(tmp_path) as site:
        page.goto(site)
        for photo in (png("sun"), png("lake")):
            with page.expect_response(url := f"{server.url}/inbox?label=forged") as sent:
                page.evaluate(POST, [url, list(photo), {"mode": "no-cors"}])
            assert sent.value.status == 403
    assert labels(server.inbox) == ["sun"]
    page.goto(server.url)
    assert page.evaluate(POST, ["inbox?label=lake", list(png("sun")), {}])[0] == 200
    assert labels(server.inbox) == ["lake"]


def test_a_page_on_a_named_origin_reads_answers_and_refusals(page, trained, tmp_path):
    with (
        other_site(tmp_path) as named,
        other_site(tmp_path) as stranger,
        serving(trained.path / "model.onnx", "--allow-origin", named, "--api-key", "k") as server,
    ):

        def predict(key):
            return page.evaluate(POST, [f"{server.url}/predict", list(png("sun")), {"headers": {"X-API-Key": key}}])

        page.goto(named)
        status, task, text = predict("k")
        assert (status, task, json.loads(text)[0]["label"], predict("wrong")[0]) == (200, "3", "sun", 401)
        page.goto(stranger)
        assert predict("k") is None


@pytest.mark.parametrize(
    ("headers", "flag"),
    [
        ({}, None),
        ({"Host": "LOCALHOST:9000", "Origin": "http://LOCALHOST:9000"}, None),
        ({"Host": "[::1]:9000"}, None),
        ({"Host": "proxy.example", "Origin": "https://proxy.example"}, None),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, None),
        ({"Origin": "https://shop.example"}, None),
        ({"Origin": "http://shop.example"}, "--allow-origin"),
        ({"Origin": "https://shop.example.test", "Sec-Fetch-Site": "same-site"}, "--allow-origin"),
        ({"Origin": "null"}, "--allow-origin"),
        ({"Host": "other.example"}, "--allow-host"),
        ({"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"}, "--allow-host"),
        ({"Host": "127.0.0.1.other.example"}, "--allow-host"),
        ({"Host": "other.example@localhost"}, "--allow-host"),
        ({"Host": ""}, "--allow-host"),
    ],
)
def test_every_route_checks_the_host_and_the_origin(server, headers, flag):
    for route in ("/", "/health", "/model", "/metrics", "/v2/models/ccbm"):
        reply = server.get(route, headers=headers)
        assert reply.status_code == (403 if flag else 200)
        assert flag is None or flag in reply.json()["error"]


@pytest.mark.parametrize(("host", "key", "no_key"), [("127.0.0.1", "k", False), ("0.0.0.0", None, True)])
def test_with_a_key_or_for_other_machines_any_name_is_answered_but_no_other_page(host, key, no_key):
    access = Access.from_flags(host, key, no_key, [], [])
    headers = Headers({"Host": "shop:8000", "Origin": "https://other.example"})
    assert (access.foreign_host(headers), access.foreign_origin(headers)) == (None, "https://other.example")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "Set CCBM_API_KEY to a key that clients must send, or add --no-key"),
        (["--host", "::"], "--no-key"),
        (["--host", "0"], "--no-key"),
        (["--no-key", "--api-key", "k"], "Leave out one"),
        (["--allow-origin", "*"], "an origin such as https://shop.example, not '*'"),
        (["--allow-origin", "shop.example"], "an origin such as"),
        (["--allow-host", "https://shop.example"], "a name such as shop.example"),
    ],
)
def test_it_does_not_start_open_to_all_or_with_flags_that_cannot_work(tmp_path, flags, message):
    result = cc("serve", tmp_path, "--inbox", tmp_path / "inbox", *flags)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert message in result.err


def test_the_dockerfile_s_command_does_not_start_without_a_key():
    entrypoint = (Path(__file__).parents[3] / "Dockerfile").read_text().rpartition("ENTRYPOINT")[2]
    assert "--no-key" in cc(*json.loads(entrypoint)[1:]).err
