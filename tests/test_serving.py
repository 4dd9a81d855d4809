import base64
import hashlib
import io
import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from fastapi.testclient import TestClient
from huggingface_hub import InferenceClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from hf_ood_prompt import Prediction, load_model
from hf_ood_prompt.serving.routes import create_app
from tests import tiny
from tests.listening import listening
from tests.released import SAVED


@pytest.fixture
def red(folders):
    return (folders.test / "red/0.png").read_bytes()


def test_the_routes_give_what_predict_gives(model, folders, red):
    files = [folders.test / "green/0.png", folders.unknown / "grey/0.png"]
    with TestClient(create_app(model)) as client:
        assert client.post("/predict", content=red).json() == [model.predict(red)[0]._asdict() | {"action": "accept"}]
        form = [("files", (file.name, file.read_bytes())) for file in files] + [("files", ("notes.txt", b"text"))]
        *good, bad = client.post("/predict", files=form).json()
        tiny.assert_same_predictions([Prediction(*list(row.values())[1:5]) for row in good], model.predict(files))
        assert bad.keys() == {"path", "error"} and bad["path"] == "notes.txt"
        accepted, rejected = (client.post("/", content=file.read_bytes()).json() for file in files)
        assert accepted == [{"label": e.label, "score": e.confidence} for e in model.explain(files[0])[0].top]
        scores = [each["score"] for each in rejected]
        assert rejected[0]["label"] == "unknown" and scores == sorted(scores, reverse=True)
        assert sum(scores) == pytest.approx(1)
        assert client.get("/openapi.json").json()["paths"].keys() == {"/", "/predict", "/health", "/metrics"}
        assert client.get("/docs").status_code == 200


def test_bad_requests_get_their_cause_and_no_path_is_opened(model, folders, red):
    path = str(folders.test / "red/0.png")
    Image.new("1", (9000, 9000)).save(bomb := io.BytesIO(), "PNG")
    with TestClient(create_app(model, max_mb=0.1, max_queue=2)) as client:
        for request, status, cause in [
            ({"content": b""}, 400, "empty"),
            ({"content": path}, 400, "not an image"),
            ({"content": red[:200]}, 400, "truncated"),
            ({"content": bomb.getvalue()}, 400, "64 megapixels"),
            ({"json": {"inputs": path}}, 400, "No path or URL"),
            ({"json": {"inputs": {"path": path}}}, 400, "No path or URL"),
            ({"files": {"file": (None, path)}}, 400, "no file"),
            ({"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}}, 400, ""),
            ({"content": bytes(100_001)}, 413, "0.1 MB"),
            ({"content": iter([bytes(60_000)] * 2)}, 413, "0.1 MB"),
            ({"files": [("files", red)] * 3}, 413, "up to 2 files"),
        ]:
            reply = client.post("/predict", **request)
            assert reply.status_code == status and cause in reply.json()["error"], request
        asked = {"inputs": base64.b64encode(red).decode(), "parameters": {"top_k": "2"}}
        assert client.post("/", json=asked).status_code == 400
        assert client.post("/predict", content=red).status_code == 200


def test_requests_gather_while_the_model_is_busy_and_a_full_queue_says_so(model, red, monkeypatch):
    batches, go, predict_each = [], threading.Event(), model.predict_each

    def held(images):
        batches.append(len(images))
        go.wait(30)
        return predict_each(images)

    monkeypatch.setattr(model, "predict_each", held)
    with TestClient(create_app(model, max_queue=4)) as client, ThreadPoolExecutor(5) as pool:
        first = pool.submit(client.post, "/predict", content=red)
        while not batches:
            time.sleep(0.01)
        assert client.post("/predict", content=b"junk").status_code == 400
        others = pool.submit(client.post, "/predict", files=[("files", red)] * 3)
        while client.post("/predict", content=b"").status_code != 503:
            time.sleep(0.01)
        assert client.get("/health").status_code == 200
        go.set()
        assert (first.result().status_code, len(others.result().json())) == (200, 3)
    assert batches[0] == 1 and sum(batches) == 4 and len(batches) <= 3


def test_the_hubs_client_a_token_and_a_stop_with_a_request_in_flight(red, folders, tmp_path):
    log = tmp_path / "log.jsonl"
    expected = load_model(SAVED / "v2-export").explain(red)[0]
    with listening("serve", SAVED / "v2-export", "--token", "secret", "--threshold=-1e9", "--log", log) as (
        process,
        url,
    ):
        client = InferenceClient(model=url, token="secret")
        assert [each.label for each in client.image_classification(red)] == [each.label for each in expected.top]
        assert len(client.image_classification(folders.test / "red/0.png", top_k=2)) == 2
        with pytest.raises(Exception, match="401"):
            InferenceClient(model=url, token="wrong").image_classification(red)
        connection = HTTPConnection(url.removeprefix("http://"))
        headers = {"Authorization": "Bearer secret", "Content-Length": len(red), "Expect": "100-continue"}
        connection.request("POST", "/predict", headers=headers)
        assert b"100 Continue" in connection.sock.recv(100)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        connection.send(red)
        assert (connection.getresponse().status, process.wait(30)) == (200, 0)
    assert [json.loads(line)["action"] for line in log.read_text().splitlines()] == ["accept"] * 3


def scraped(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name.removeprefix("hf_ood_prompt_"), *s.labels.values()): s.value for f in families for s in f.samples}


def test_metrics_and_the_log_count_each_decision(model, folders, red, monkeypatch):
    monkeypatch.setattr("hf_ood_prompt.serving.monitor.MOST_LABELS", 2)
    grey, log = (folders.unknown / "grey/0.png").read_bytes(), io.BytesIO()
    with TestClient(create_app(model, "secret", log=log)) as client, TestClient(create_app(model)) as other:
        assert client.get("/metrics").status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        client.post("/", content=(folders.test / "green/0.png").read_bytes())
        answers = client.post("/predict", files=[("files", ("r", red)), ("files", ("g", grey)), ("files", b"x")]).json()
        client.post("/predict", content=b"")
        found = scraped(client)
        assert scraped(other)["confidence_count",] == 0
    assert found["decisions_total", "accept", "green"] == found["decisions_total", "accept", ""] == 1
    assert found["refusals_total", "401"] == found["refusals_total", "400"] == found["unreadable_images_total",] == 1
    assert (found["score_margin_bucket", "0.0"], found["score_margin_count",], found["queue_images",]) == (1, 3, 0)
    assert found["request_seconds_count", "/"] == found["request_seconds_count", "/predict"] == 1
    lines = {line["path"]: line for line in map(json.loads, log.getvalue().splitlines())}
    assert lines.keys() == {None, "r", "g"} and lines["g"].pop("time") and answers[1]["action"] == "reject"
    assert lines["g"] == answers[1] | {"sha256": hashlib.sha256(grey).hexdigest(), "model": model.fingerprint}


def test_a_full_disk_costs_lines_and_no_answers(model, red, capsys):
    class Disk(io.BytesIO):
        size = 20

        def write(self, data):
            if self.tell() >= self.size:
                raise OSError(28, "No space left on device")
            return super().write(data[: self.size - self.tell()])

    with TestClient(create_app(model, log=(disk := Disk()))) as client:
        for disk.size in (20, 20, 1000):
            assert client.post("/predict", content=red).status_code == 200
        assert scraped(client)["log_errors_total",] == 2
    assert json.loads(disk.getvalue().splitlines()[1])["label"] == "red"
    assert capsys.readouterr().err.count("No space left") == 1


def test_a_log_that_cannot_be_opened_is_told_before_the_model_loads(run, tmp_path):
    assert "Cannot write the log" in run("serve", "no-model", "--port", 0, "--log", tmp_path).err


def test_a_port_in_use_is_told_before_the_model_loads(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in run("serve", "no-model", "--port", taken.getsockname()[1]).err
