"""The routes of `serve`."""

import asyncio
import math
import re
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from PIL import Image
from prometheus_client.exposition import choose_encoder
from pydantic import BaseModel
from starlette.exceptions import HTTPException as Refusal

from .. import __version__, defaults
from ..detection.certificate import ASK
from ..detection.explanation import Explanation, Ranked
from ..detection.prediction import Prediction
from ..errors import InputError, did_you_mean, warn
from ..hub.tasks import check_function_to_apply
from ..images.decoding import UnreadableImageError
from ..images.threads import THREADS
from ..images.views import decode_for
from .batcher import Batcher
from .bodies import Upload, parameters_of
from .monitor import Monitor
from .uploads import OPENAPI_BODY, Room, read_uploads

UNKNOWN = "unknown"
UNSURE = "unsure"
HUB_TOP_K = 5
PARAMETERS = ("top_k", "function_to_apply")
# A small file can unpack to gigabytes.
MAX_PIXELS = 64_000_000
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "No image can be read, or a parameter is wrong. The field `error` has the cause."},
    401: {"description": "The bearer token is missing or wrong."},
    408: {"description": "The body took too long to arrive."},
    413: {"description": "The body is too large, or has too many files."},
    415: {"description": "The body is compressed in another way than gzip or deflate."},
    503: {"description": "Too many images or bytes are waiting. Try again."},
}


class LabelScore(BaseModel):
    label: str
    score: float


class Predicted(BaseModel):
    """The result for one image. A file in a form also has `path`. An unreadable file has only that and `error`."""

    path: str | None = None
    label: str | None = None
    confidence: float | None = None
    id_score: float | None = None
    is_ood: bool | None = None
    action: str | None = None
    top: list[Ranked] | None = None
    warnings: list[str] | None = None
    error: str | None = None


def hub_ranking(result: Explanation, top_k: int) -> list[dict[str, Any]]:
    """The format has no action, so an image that is not accepted has another label before its classes.

    "unknown" takes from a half to all of the score, by how far the image is under the threshold. "unsure" takes half.
    """
    verdicts = {}
    if result.is_ood:
        verdicts[UNKNOWN] = 1 / (1 + math.exp(result.margin or 0))
    elif result.action == ASK:
        verdicts[UNSURE] = 0.5
    rest = 1 - sum(verdicts.values())
    ranking = [*verdicts.items(), *((each.label, rest * each.confidence) for each in result.top)]
    return [{"label": label, "score": score} for label, score in ranking[:top_k]]


def checked_origin(origin: str) -> str:
    """As a browser writes it in the Origin header, which is compared letter by letter."""
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^\s/?#@*,]+/?", origin, re.I | re.ASCII):
        raise InputError(
            f"{origin!r} is not an origin. Give a scheme, a host and any port, with no path or wildcard, such as "
            "https://shop.example or http://localhost:3000. Repeat --allow-origin for each origin."
        )
    return re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", origin.lower().removesuffix("/"))


def _checked_top_k(parameters: dict[str, Any]) -> int:
    """0 where it was not given. A parameter that would have no effect is refused."""
    if unknown := [name for name in parameters if name not in PARAMETERS]:
        raise InputError(
            f"The server has no parameter {unknown[0]!r}.{did_you_mean(unknown[0][:40], PARAMETERS)} "
            f"It takes only {' and '.join(PARAMETERS)}."
        )
    check_function_to_apply(parameters.get("function_to_apply"))
    if type(top_k := parameters.get("top_k", 1)) not in (int, float) or not (top_k >= 1 and top_k % 1 == 0):
        raise InputError(f"top_k must be a whole number of at least 1, not {top_k!r}.")
    return int(parameters.get("top_k", 0))


class _Service:
    """Counts the images that are being decoded or wait for the model. Only the event loop's thread changes that."""

    def __init__(self, model: Any, max_queue: int, monitor: Monitor) -> None:
        self.model, self.monitor = model, monitor
        self.batcher, self.decoders = Batcher(model), ThreadPoolExecutor(max(2, THREADS))
        self.image_size, self.max_queue, self.waiting = model.image_size, max_queue, 0
        monitor.queue.set_function(lambda: self.waiting)

    def check_room(self, count: int) -> None:
        if count > self.max_queue:
            raise HTTPException(413, f"A request may have up to {self.max_queue} files, and this has {count}.")
        if self.waiting + count > self.max_queue:
            raise HTTPException(503, "The queue is full. Try again.", {"Retry-After": "1"})

    async def results(self, uploads: list[Upload], top_k: int = 0) -> list[Any]:
        """At least one of them is no error."""
        self.check_room(len(uploads))
        top_k = min(top_k, len(self.model.class_names))
        self.waiting += len(uploads)
        try:
            results = await asyncio.gather(*(self._result(upload, top_k) for upload in uploads))
        finally:
            self.waiting -= len(uploads)
        if all(isinstance(each, str) for each in results):
            raise HTTPException(400, f"Cannot read the image: {results[0]}.")
        return results

    async def _result(self, upload: Upload, top_k: int) -> Any:
        """Or the reason why there is none, which is told without waiting for the model."""
        try:
            decoding = self.decoders.submit(decode_for, upload.content, self.image_size, MAX_PIXELS, upload.losses)
            result = await asyncio.wrap_future(self.batcher.submit(await asyncio.wrap_future(decoding), top_k))
        except UnreadableImageError as error:
            self.monitor.unreadable.inc()
            return error.reason
        self.monitor.record(upload, self.answer(result))
        return result

    def answer(self, result: Prediction | Explanation) -> dict[str, Any]:
        return {name: getattr(result, name) for name in Prediction._fields} | {"action": self.model.action(result)}


def create_app(
    model: Any,
    token: str | None = None,
    max_mb: float = defaults.MAX_BODY_MB,
    max_queue: int = defaults.MAX_QUEUE,
    log: BinaryIO | None = None,
    *,
    max_total_mb: float | None = None,
    allow_origins: Sequence[str] = (),
) -> FastAPI:
    """`model` is a detector or an export. `log` is an unbuffered file, which gets a JSON line for each decision."""
    origins = [checked_origin(each) for each in allow_origins]
    room = Room(round(max(max_total_mb or defaults.MAX_TOTAL_MB, max_mb) * 1e6))
    if UNKNOWN in model.class_names:
        warn(
            f"One class is named {UNKNOWN!r}, and `POST /` gives the same label to a rejected image. "
            "Use `POST /predict` to tell them apart."
        )
    if model._rule().certificate and UNSURE in model.class_names:
        warn(
            f"One class is named {UNSURE!r}, and `POST /` gives the same label to an image whose action is ask. "
            "Use `POST /predict` to tell them apart."
        )
    monitor = Monitor(model, log)
    service, max_bytes = _Service(model, max_queue, monitor), round(max_mb * 1e6)
    service.batcher.submit(Image.new("RGB", (32, 32)), 1).result()  # Loads what the first request would wait for.

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.batcher.close()
        service.decoders.shutdown()

    async def signed_in(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not secrets.compare_digest((given.credentials if given else "").encode(), str(token).encode()):
            raise HTTPException(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"})

    async def timed(request: Request) -> AsyncIterator[None]:
        start = time.perf_counter()
        yield  # A refusal is raised here, so its speed does not flatter the figures.
        monitor.seconds.labels(request.scope["route"].path).observe(time.perf_counter() - start)

    @asynccontextmanager
    async def received(request: Request) -> AsyncIterator[tuple[list[Upload], int]]:
        """The images and top_k. Their bytes count against the room until they are answered."""
        service.check_room(1)
        with room.share() as hold:
            uploads, parameters = await read_uploads(request, max_bytes, hold)
            try:
                top_k = _checked_top_k(parameters_of(request.query_params.items()) | parameters)
            except InputError as error:
                raise HTTPException(400, str(error)) from error
            yield uploads, top_k

    app = FastAPI(
        title="hf-ood-prompt",
        version=__version__,
        summary='Classifies images, or says "none of these".',
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN.
        redoc_url=None,
    )
    if origins:  # It answers a preflight itself, before the token is checked: browsers send none with it.
        cors: dict[str, Any] = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"]}
        app.add_middleware(CORSMiddleware, allow_origins=origins, expose_headers=["Retry-After"], **cors)
    guard = [Depends(signed_in)] if token else []
    shared: dict[str, Any] = {"dependencies": [*guard, Depends(timed)], "openapi_extra": OPENAPI_BODY}

    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> JSONResponse:
        monitor.refusals.labels(error.status_code).inc()
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.get("/docs", include_in_schema=False)
    @app.get("/redoc", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("docs.html").read_bytes())

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded, and gives its fingerprint. It needs no token."""
        return {"status": "ok", "model": monitor.fingerprint}

    @app.get("/metrics", dependencies=guard, response_class=Response)
    async def metrics(request: Request) -> Response:
        """Gives Prometheus the counts of decisions and refusals, the scores, the latency and the queue's length."""
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(monitor.registry), media_type=media_type)

    @app.post("/", response_model=list[LabelScore], responses=REFUSALS, **shared)
    async def classify(request: Request) -> Any:
        """Ranks the classes for one image, in the Hub's format. `unknown` or `unsure` leads if it is not accepted."""
        async with received(request) as (uploads, top_k):
            if len(uploads) > 1:
                raise HTTPException(400, f"This route takes one image, not {len(uploads)}. Send several to /predict.")
            (result,) = await service.results(uploads, top_k or HUB_TOP_K)
        return hub_ranking(result, top_k or HUB_TOP_K)

    @app.post(
        "/predict", response_model=list[Predicted], response_model_exclude_unset=True, responses=REFUSALS, **shared
    )
    async def predict(request: Request) -> Any:
        """Gives the label, confidence, score and action for each image. With top_k, it also ranks the classes."""
        async with received(request) as (uploads, top_k):
            results = await service.results(uploads, top_k)
        return [
            ({} if upload.name is None else {"path": upload.name})
            | ({"error": result} if isinstance(result, str) else service.answer(result))
            | ({"top": result.top[:top_k]} if top_k and not isinstance(result, str) else {})
            | (
                {"warnings": [kind.format("The image") for kind in sorted(lost)]}
                if (lost := upload.losses.kinds)
                else {}
            )
            for upload, result in zip(uploads, results, strict=True)
        ]

    return app
