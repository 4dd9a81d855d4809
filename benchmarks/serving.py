"""Prints `serve` beside a resident `predict`, and the memory of `serve` and `review`. Run it on an idle machine.

python benchmarks/serving.py speed MODEL PHOTOS
python benchmarks/serving.py memory     # on the tests' tiny backbone
python benchmarks/serving.py uploads    # the same backbone, with many large uploads open at once
"""

import argparse
import io
import json
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from hf_ood_prompt import load_images, load_model

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import tiny
from tests.listening import listening

CLIENTS, PHOTOS = 8, 48


def post(url: str, body: bytes, route: str = "/predict") -> tuple[int, list]:
    connection = HTTPConnection(url.removeprefix("http://"))
    connection.request("POST", route, body)
    reply = connection.getresponse()
    return reply.status, json.load(reply)


def timed(work, *arguments):
    time.sleep(0.1)  # until the other process's threads have stopped spinning
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def speed(folder: Path, photos: Path) -> None:
    files = sorted(photos.glob("*/*"))
    bodies = [file.read_bytes() for file in files[:: max(1, len(files) // PHOTOS)][:PHOTOS]]
    model = load_model(folder, inference_only=True)
    model.predict(bodies[:4])
    with listening("serve", folder) as (_, url), ThreadPoolExecutor(CLIENTS) as pool:
        ratios = []
        for _ in range(3):
            own, own_time = timed(model.predict, bodies)
            replies, their_time = timed(lambda: list(pool.map(lambda body: post(url, body)[1][0], bodies)))
            ratios.append(own_time / their_time)
        same = sum((p.label, p.is_ood) == (r["label"], r["is_ood"]) for p, r in zip(own, replies, strict=True))
        print(f"{CLIENTS} clients: {median(ratios):.2f} of predict's images a second; {same} of {len(own)} the same")
        for route in ("/predict", "/"):
            times = [(timed(model.predict, body)[1], timed(post, url, body, route)[1]) for body in bodies[:20]]
            resident, served = np.median(times, axis=0)
            print(f"A lone request to {route}: {served:.3f} s, {served / resident:.2f} of a resident predict")


def memory(work: Path, rounds: int = 50, reviewed: tuple[int, ...] = (5_000, 50_000)) -> None:
    os.environ["HF_OOD_PROMPT_CACHE"] = str(work / "cache")
    photos = load_images(tiny.save_photos(work / "train", tiny.KNOWN, 12, seed=0))
    model = tiny.train(tiny.save_clip(work / "clip"), photos, work / "out")
    model.save_pretrained(work / "out")
    tiny.photo((200, 0, 0), np.random.default_rng(0)).save(good := io.BytesIO(), "PNG")
    bodies = [good.getvalue()] * 18 + [b"no image", good.getvalue()[:300]]
    with listening("serve", work / "out") as (process, url), ThreadPoolExecutor(CLIENTS) as pool:
        statuses, sizes = Counter(), []
        for route in ("/predict", "/") * 5:
            statuses.update(pool.map(lambda body: post(url, body, route)[0], bodies * rounds))  # noqa: B023
            sizes.append(round(psutil.Process(process.pid).memory_info().rss / 1e6))
        print(f"serve, MB after each {len(bodies) * rounds:,} requests: {sizes}; statuses {dict(statuses)}")
    for count in reviewed:
        pool_folder = tiny.save_photos(work / str(count), tiny.KNOWN | tiny.UNKNOWN, count // 5, seed=1)
        reviewing, sizes = threading.Thread(target=model.review, args=(pool_folder,)), [0.0]
        reviewing.start()
        while reviewing.is_alive():
            sizes.append(psutil.Process().memory_info().rss / 1e6)
            time.sleep(0.05)
        print(f"review of {count:,} photos: {max(sizes):.0f} MB at most")


def uploads(work: Path, count: int = 80, mb: float = 31, limits: tuple[float, ...] = (256, 10_000)) -> None:
    """Every upload stays open, one byte short, until all have been sent. The second limit is as good as none."""
    os.environ["HF_OOD_PROMPT_CACHE"] = str(work / "cache")
    photos = load_images(tiny.save_photos(work / "train", tiny.KNOWN, 12, seed=0))
    tiny.train(tiny.save_clip(work / "clip"), photos, work / "out").save_pretrained(work / "out")
    body = (work / "train/red/0.png").read_bytes().ljust(round(mb * 1e6), b"\0")

    def start(url: str) -> HTTPConnection:
        connection = HTTPConnection(url.removeprefix("http://"))
        connection.request("POST", "/predict", memoryview(body)[:-1], {"Content-Length": len(body)})
        return connection

    def finish(connection: HTTPConnection) -> int:
        connection.send(body[-1:])
        return connection.getresponse().status

    def resident(process) -> float:
        return psutil.Process(process.pid).memory_info().rss / 1e6

    for limit in limits:
        flags = ["--max-mb", mb, "--max-total-mb", limit]
        with listening("serve", work / "out", *flags) as (process, url), ThreadPoolExecutor(count + 1) as pool:
            idle, peak = resident(process), 0.0
            sending = pool.submit(lambda: Counter(pool.map(finish, list(pool.map(start, [url] * count)))))
            while not sending.done():
                peak = max(peak, resident(process))
                time.sleep(0.02)
            print(
                f"{count} open uploads of {mb:g} MB, --max-total-mb {limit:g}: {idle:.0f} MB idle, {peak:.0f} MB at "
                f"most; statuses {dict(sending.result())}; the next request gets {post(url, body)[0]}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "memory", "uploads"])
    parser.add_argument("paths", nargs="*", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        speed(*options.paths) if options.part == "speed" else globals()[options.part](Path(scratch))
