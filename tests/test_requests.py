"""What HTTP clients commonly send gives the label, or a refusal with the true cause."""

import asyncio
import base64
import gzip
import io
import json
import re
import zlib
from urllib.parse import urlencode

import httpx2
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from hf_ood_prompt import load_model
from hf_ood_prompt.serving.routes import create_app
from tests import tiny

FORM = {"Content-Type": "multipart/form-data; boundary=Bb"}
URLENCODED = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}


def png(name):
    tiny.photo(tiny.KNOWN[name], np.random.default_rng(7)).save(file := io.BytesIO(), "PNG")
    return file.getvalue() + bytes((1 - file.tell()) % 3)  # so that its base64 ends in ==


def form(*parts):
    start = b"--Bb\r\nContent-Disposition: form-data; "
    return b"".join(start + head.encode() + b"\r\n\r\n" + body + b"\r\n" for head, body in parts) + b"--Bb--\r\n"


def asked(inputs, **others):
    return json.dumps({"inputs": inputs, **others})


RED, GREEN = png("red"), png("green")
TEXT, LINES = base64.b64encode(RED).decode(), base64.encodebytes(RED)
FILE = ('name="files"; filename="a.png"', RED)
ACCEPTED = {
    "no padding": (asked(TEXT.rstrip("=")), JSON),
    "URL-safe": (asked(base64.urlsafe_b64encode(RED).decode().rstrip("=")), JSON),
    "line breaks": (asked(LINES.decode().replace("\n", "\r\n")), JSON),
    "raw line breaks": (b'{"inputs": "%s"}' % LINES, JSON),
    "data URI": (asked(f"data:image/png;charset=utf-8;BASE64,{TEXT}"), JSON),
    "null parameters": (asked(TEXT, parameters=None, options={"wait_for_model": True}), JSON),
    "null values": (asked(TEXT, parameters={"top_k": None, "function_to_apply": None, "timeout": None}), JSON),
    "a list": (asked([TEXT]), JSON),
    "BOM": (asked(TEXT).encode("utf-8-sig"), {"Content-Type": "Application/JSON; charset=UTF-8"}),
    **{name: (asked(TEXT).encode(name), JSON) for name in ("utf-16", "utf-16-be", "utf-16-le", "utf-32")},
    "JSON by curl -d": (asked(TEXT), URLENCODED),
    "bytes by curl --data-binary": (RED, URLENCODED),
    "bytes called JSON": (RED, JSON),
    "bytes called a form": (RED, {"Content-Type": "multipart/form-data"}),
    "bare base64": (LINES, URLENCODED),
    "bare data URI": (f"data:image/png;base64,{TEXT}", {"Content-Type": "text/plain"}),
    "gzip": (gzip.compress(asked(TEXT).encode()), JSON | {"Content-Encoding": "GZIP"}),
    "gzip in members": (gzip.compress(RED[:99]) + gzip.compress(RED[99:]), {"Content-Encoding": "x-gzip"}),
    "deflate": (zlib.compress(form(FILE)), FORM | {"Content-Encoding": "deflate"}),
    "raw deflate": (zlib.compress(RED, wbits=-15), {"Content-Encoding": "deflate"}),
    "two codings": (gzip.compress(zlib.compress(RED)), {"Content-Encoding": "deflate, gzip"}),
    "a charset as coding": (RED, {"Content-Encoding": "UTF-8"}),
    "chunked": ([RED[:99], RED[99:]], {}),
    "urlencoded base64": (urlencode({"id": 1, "image": TEXT}), URLENCODED),
    "urlencoded with bare plus signs": (f"inputs={TEXT}&top_k=", URLENCODED),
    "urlencoded bytes": (urlencode({"photo": RED}), URLENCODED),
    "upper-case form": (form(FILE), {"Content-Type": 'Multipart/Form-Data; Boundary="Bb"'}),
    "base64 in a field": (form(('name="photo"', TEXT.encode()), ('name="note"', b"hello")), FORM),
    "base64 in transfer": (form((f"{FILE[0]}\r\nContent-Transfer-Encoding: BASE64", TEXT.encode())), FORM),
    "lines of base64 in a file": (form((FILE[0], LINES)), FORM),
    "quoted-printable": (
        form((f"{FILE[0]}\r\nContent-Transfer-Encoding: quoted-printable", b"".join(b"=%02X" % k for k in RED))),
        FORM,
    ),
    "an empty file input": (form(FILE, ('name="more"; filename=""', b"")), FORM),
    "no last line break": (form(FILE)[:-2], FORM),
}
REFUSED = {
    "JSON cut short": (asked(TEXT)[:-9], JSON, 400, "valid JSON: Unterminated string"),
    "latin-1": (f'{{"id": "é", "inputs": "{TEXT}"}}'.encode("latin-1"), JSON, 400, "valid JSON: 'utf-8'"),
    "a bare list": (json.dumps([TEXT]), JSON, 400, 'needs "inputs"'),
    "lines in transfer": (
        form((f"{FILE[0]}\r\nContent-Transfer-Encoding: BASE64", LINES)),
        FORM,
        400,
        "without the header",
    ),
    "another key": (json.dumps({"image": TEXT}), JSON, 400, 'needs "inputs"'),
    "base64 of text": (asked([TEXT, "aGVsbG8"]), JSON, 400, "Item 2 .* not the base64 of an image"),
    "base64 cut short": (asked(TEXT[:300]), JSON, 400, "truncated"),
    "parameters as a list": (asked(TEXT, parameters=[1]), JSON, 400, '"parameters" must be'),
    **{f"top_k {k}": (asked(TEXT, parameters={"top_k": k}), JSON, 400, "top_k must") for k in (0, 1.5, True, np.inf)},
    "misspelt": (asked(TEXT, parameters={"top_n": 1}), JSON, 400, "Did you mean 'top_k'"),
    "threshold": (form(FILE, ('name="threshold"', b"1")), FORM, 400, "no parameter 'threshold'"),
    **{f: (asked(TEXT, parameters={"function_to_apply": f}), JSON, 400, "a softmax") for f in ("sigmoid", "none")},
    "brotli": (b"x", {"Content-Encoding": "br"}, 415, "'br' is not supported"),
    "not gzip": (RED, {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
    "gzip cut short": (gzip.compress(RED)[:-9], {"Content-Encoding": "gzip"}, 400, "ended before"),
    "deflate cut short": (zlib.compress(RED)[:-2], {"Content-Encoding": "deflate"}, 400, "cut short"),
    "undeclared gzip": (gzip.compress(RED), {}, 400, "Add the header"),
    "large gzip": (gzip.compress(bytes(1_000_001)), {"Content-Encoding": "gzip"}, 413, "decompressed .* 1 MB"),
    "large deflate": (zlib.compress(bytes(9_000_000)), {"Content-Encoding": "deflate"}, 413, "decompressed"),
    "no boundary": (form(FILE), {"Content-Type": "multipart/form-data"}, 400, "no boundary"),
    "undeclared form": (form(FILE), JSON, 400, "not multipart/form-data"),
    "a path in a form": ("image=a.png", URLENCODED, 400, "No path or URL"),
    "many parts": (form(*[('name="a"', b"")] * 1001), FORM, 413, "1,000"),
}


@pytest.fixture(scope="module")
def detector(saved):
    return load_model(saved)


@pytest.fixture(scope="module")
def client(detector):
    with TestClient(create_app(detector, max_mb=1)) as client:
        yield client


@pytest.mark.parametrize("case", ACCEPTED)
def test_common_encodings_give_the_label(client, detector, case):
    assert "+" in TEXT and "/" in TEXT and TEXT.endswith("==")
    body, headers = ACCEPTED[case]
    (row,) = client.post("/predict", content=body, headers=headers).json()
    assert (row["label"], row["id_score"]) == ("red", detector.predict(RED)[0].id_score)
    assert client.post("/", content=body, headers=headers).json() == client.post("/", content=RED).json()


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_has_the_true_cause(client, case):
    body, headers, status, cause = REFUSED[case]
    for route in ("/", "/predict"):
        reply = client.post(route, content=body, headers=headers)
        assert reply.status_code == status and re.search(cause, reply.json()["error"]), reply.text


def test_each_image_of_a_form_has_a_result_with_or_without_a_file_name(client):
    large = GREEN + bytes(500_000)
    body = form(('name="files"; filename="é.png"', RED), ('name="other"', large), ('name="files"', b"junk"))
    rows = client.post("/predict", content=body, headers=FORM).json()
    assert [(row["path"], row.get("label")) for row in rows] == [("é.png", "red"), ("", "green"), ("", None)]
    assert "one image, not 3" in client.post("/", content=body, headers=FORM).json()["error"]


def test_the_answer_says_when_only_one_page_was_read(client):
    first, second = (Image.open(io.BytesIO(each)) for each in (RED, GREEN))
    first.save(pages := io.BytesIO(), "TIFF", save_all=True, append_images=[second])
    whole, part = client.post("/predict", files={"a": RED, "b": pages.getvalue()}).json()
    assert "warnings" not in whole and part["label"] == "red" and "several pages" in part["warnings"][0]


def test_a_form_cut_short_anywhere_is_refused(client):
    body, first = form(FILE, FILE), len(form(FILE))
    for end in [*range(first - 14, first + 70), len(body) - 99, *range(len(body) - 14, len(body) - 2)]:
        reply = client.post("/predict", content=body[:end], headers=FORM)
        assert reply.status_code == 400 and "cut short" in reply.json()["error"], end


def test_top_k_and_softmax_are_honoured_wherever_they_are_given(client, detector):
    expected = [{"label": each.label, "confidence": each.confidence} for each in detector.explain(RED, top_k=2)[0].top]
    for request in (
        {"json": {"inputs": TEXT, "parameters": {"top_k": 2.0, "function_to_apply": "softmax"}}},
        {"json": {"inputs": TEXT, "top_k": 2}},
        {"content": RED, "params": {"top_k": 2}},
        {"files": {"score": RED}, "params": {"topK": 2}},
        {"files": {"file": RED}, "data": {"top_k": "2", "function_to_apply": "softmax"}},
        {"data": {"inputs": TEXT, "parameters": '{"top_k": 2}'}},
    ):
        assert client.post("/predict", **request).json()[0]["top"] == expected
        assert len(client.post("/", **request).json()) == 2


def test_named_origins_pass_the_preflight_and_still_need_the_token(detector, client):
    page, token = {"Origin": "https://shop.example"}, {"Authorization": "Bearer secret"}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    with TestClient(create_app(detector, "secret", allow_origins=["https://Shop.example:443/"])) as own:
        replies = [
            own.options("/predict", headers=page | asking),
            own.post("/predict", content=RED, headers=page),
            own.post("/predict", content=RED, headers=page | token),
            own.options("/predict", headers=asking | {"Origin": "https://other.example"}),
            own.post("/predict", content=RED, headers=token | {"Origin": "https://other.example"}),
            client.post("/predict", content=RED, headers=page),
        ]
    assert [each.status_code for each in replies] == [200, 401, 200, 400, 200, 200]
    assert [each.headers.get("access-control-allow-origin") for each in replies] == [page["Origin"]] * 3 + [None] * 3
    assert "authorization" in replies[0].headers["access-control-allow-headers"]


def test_wrong_flags_are_told_before_the_model_loads(run):
    for origin in ("shop.example", "https://shop.example/page", "https://*.example"):
        assert "is not an origin" in run("serve", "no-model", "--allow-origin", origin).err
    assert "at least --max-mb" in run("serve", "no-model", "--max-total-mb", 1).err


def test_open_uploads_share_a_limit_and_give_their_room_back(detector):
    large = RED.ljust(90_000, b"\0")

    async def scenario(client):
        arrived, go = asyncio.Semaphore(0), asyncio.Event()

        async def slowly(start, rest):
            yield start
            arrived.release()
            await go.wait()
            yield rest

        async def status(content, **headers):
            return (await client.post("/predict", content=content, headers=headers)).status_code

        silent = [status(slowly(b"", b"junk"), **{"content-length": "90000"}) for _ in range(3)]
        tasks = [asyncio.create_task(each) for each in (*silent, *(status(slowly(large, b"")) for _ in range(2)))]
        for _ in tasks:
            await asyncio.wait_for(arrived.acquire(), 30)
        refused = await client.post("/predict", content=large)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1") and "0.2 MB" in refused.text
        assert await status(slowly(large, b"")) == 503
        assert await status(gzip.compress(large), **{"content-encoding": "gzip"}) == 503
        assert await status(RED) == 200
        go.set()
        assert {*await asyncio.gather(*tasks[3:])} == {200}
        await asyncio.gather(*tasks)
        assert [await status(body) for body in [bytes(90_000), large] * 3] == [400, 200] * 3

    with TestClient(app := create_app(detector, max_mb=0.1, max_total_mb=0.2)):
        asyncio.run(scenario(httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test")))


def test_the_docs_load_nothing_from_another_site(client):
    for route in ("/docs", "/redoc"):
        page = client.get(route)
        assert page.status_code == 200 and "<form>" in page.text and "//" not in page.text
