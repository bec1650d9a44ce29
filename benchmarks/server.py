"""`cc serve` on 127.0.0.1: throughput beside `Predictor`, latency, a model swap under load, and memory under overload.

    python benchmarks/server.py MODEL.onnx NEXT.onnx PHOTOS [--requests 160]

NEXT.onnx takes the first file's place during the swap. The clients share the machine with the server.
"""

import argparse
import http.client
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from measuring import seconds, verdict

import ccbm
from ccbm.data.folders import find_images
from ccbm.onnx_io.checksum import verify_checksum

CLIENTS, CROWD, OVERLOAD_SECONDS = 16, 256, 60


@dataclass(frozen=True)
class Answer:
    """`status` is 0 where the connection failed."""

    status: int
    seconds: float
    model: str | None


@contextmanager
def serving(model: Path) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "ccbm", "serve", model, "--host", "127.0.0.1", "--port", "0", "--json", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            text = ""
            for line in process.stdout:
                if (text := text + line).rstrip().endswith("}"):
                    break
            yield int(json.loads(text)["url"].rstrip("/").rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.kill()


def client(port: int, photos: Iterator[bytes], going: Callable[[list[Answer]], bool]) -> list[Answer]:
    answers: list[Answer] = []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        while going(answers) and (photo := next(photos, None)):
            start = time.perf_counter()
            try:
                connection.request("POST", "/predict", photo)
                (reply := connection.getresponse()).read()
                status, model = reply.status, reply.getheader("X-Model-SHA256")
            except (OSError, http.client.HTTPException):
                connection.close()
                status, model = 0, None
            answers.append(Answer(status, time.perf_counter() - start, model))
            time.sleep(status != 200)  # As Retry-After asks.
    return answers


def load(
    port: int,
    clients: int,
    photos: Iterator[bytes],
    going: Callable[[list[Answer]], bool] = lambda _: True,
    meanwhile: Callable[[], object] = lambda: None,
) -> list[Answer]:
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, port, photos, going) for _ in range(clients)]
        meanwhile()
        return [answer for own in running for answer in own.result()]


def throughput(port: int, model: Path, photos: list[bytes]) -> None:
    predictor, answers, inside, served = ccbm.Predictor(model), [], 0.0, 0.0
    predictor.predict(photos[0])
    for part in (photos[::2], photos[1::2]):
        inside += seconds(lambda part=part: list(predictor.predict_many(part)))
        served += seconds(lambda part=part: answers.extend(load(port, CLIENTS, iter(part))))
    assert [answer.status for answer in answers] == [200] * len(photos)
    p50, p99 = np.percentile([answer.seconds for answer in answers], [50, 99])
    print(f"In process {len(photos) / inside:.2f} images/s, served {len(photos) / served:.2f}")
    print(f"Latency with {CLIENTS} clients: p50 {p50:.2f} s, p99 {p99:.2f} s")
    verdict("Share of the in-process throughput", inside / served, least=0.9)


def swap(port: int, live: Path, successor: Path, photos: list[bytes]) -> None:
    def replace() -> None:
        time.sleep(2)
        Path(shutil.copy(successor, live.with_name(".next"))).replace(live)

    wanted, end = verify_checksum(successor), time.monotonic() + 120
    answers = load(
        port,
        CLIENTS,
        cycle(photos),
        lambda own: sum(answer.model == wanted for answer in own) < 2 and time.monotonic() < end,
        replace,
    )
    new = sum(answer.model == wanted for answer in answers)
    assert 0 < new < len(answers), "no swap took place"
    print(f"Swap: {len(answers) - new} answers before it, {new} after")
    verdict("Failed requests", sum(answer.status != 200 for answer in answers), most=0)


def overload(port: int, server: psutil.Process, photos: list[bytes]) -> None:
    def watch() -> None:
        while time.monotonic() < end:
            memory.append(server.memory_info().rss / 1e6)
            time.sleep(0.5)

    memory, end = [], time.monotonic() + OVERLOAD_SECONDS
    answers = load(port, CROWD, cycle(photos), lambda _: time.monotonic() < end, watch)
    thirds = [part.max() for part in np.array_split(np.array(memory), 3)]
    refusal = np.median([answer.seconds for answer in answers if answer.status == 503])
    print(f"{CROWD} clients: {dict(Counter(answer.status for answer in answers))}; a 503 takes {1000 * refusal:.1f} ms")
    print("Peak memory in each third of the time:", ", ".join(f"{own:.0f} MB" for own in thirds))
    verdict("Last third's memory against the first's", thirds[-1] / thirds[0], most=1.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "successor", "photos"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--requests", type=int, default=160)
    options = parser.parse_args()
    photos = [path.read_bytes() for path in islice(cycle(find_images(options.photos)), options.requests)]
    with tempfile.TemporaryDirectory() as folder:
        live = Path(shutil.copy(options.model, Path(folder, "model.onnx")))
        with serving(live) as (port, server):
            throughput(port, options.model, photos)
            swap(port, live, options.successor, photos)
            overload(port, server, photos)


if __name__ == "__main__":
    main()
