import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
from starlette.requests import Request

from ccbm.serve.web.requests import Limits, Options, read_images


def test_a_large_upload_never_reaches_the_disk(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))  # So that making a temporary file fails.
    photo = bytes(3_000_000)
    upload = httpx.Request("POST", "http://127.0.0.1/predict", files={"images": ("a.png", photo)})

    async def receive():
        return {"type": "http.request", "body": upload.read()}

    headers = [(name.lower(), value) for name, value in upload.headers.raw]
    request = Request({"type": "http", "query_string": b"", "headers": headers}, receive)
    with ThreadPoolExecutor(1) as thread:  # This one may be running Playwright's event loop.
        images, _ = thread.submit(asyncio.run, read_images(request, Limits(4, 1, 1, 1), Options)).result()
    assert images == [("a.png", photo)]
