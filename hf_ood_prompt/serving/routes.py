"""The routes of `serve`."""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from PIL import Image
from prometheus_client.exposition import choose_encoder
from pydantic import BaseModel
from starlette.exceptions import HTTPException as Refusal

from .. import __version__, defaults
from ..detection.explanation import Explanation
from ..detection.prediction import Prediction
from ..errors import warn
from ..images.decoding import UnreadableImageError
from ..images.threads import THREADS
from ..images.views import decode_for
from .batcher import Batcher
from .monitor import Monitor
from .uploads import OPENAPI_BODY, Upload, read_uploads

UNKNOWN = "unknown"
HUB_TOP_K = 5
# A small file can unpack to gigabytes.
MAX_PIXELS = 64_000_000
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "No readable image. `error` has the cause."},
    401: {"description": "The bearer token is missing or wrong."},
    413: {"description": "The body is too large, or has too many files."},
    503: {"description": "The queue is full. Try again."},
}


class LabelScore(BaseModel):
    label: str
    score: float


class Predicted(BaseModel):
    """What `predict` gives. A file of a form has its `path`, and an unreadable one its `error` instead of the rest."""

    path: str | None = None
    label: str | None = None
    confidence: float | None = None
    id_score: float | None = None
    is_ood: bool | None = None
    action: str | None = None
    error: str | None = None


def hub_ranking(result: Explanation, top_k: int) -> list[dict[str, Any]]:
    """For a rejected image, "unknown" takes from a half to all of the score, by how far it is under the threshold."""
    unknown = 1 / (1 + math.exp(result.margin or 0)) if result.is_ood else 0.0
    classes = [{"label": each.label, "score": (1 - unknown) * each.confidence} for each in result.top]
    return ([{"label": UNKNOWN, "score": unknown}] * bool(result.is_ood) + classes)[:top_k]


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
            decoding = self.decoders.submit(decode_for, upload.content, self.image_size, MAX_PIXELS)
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
) -> FastAPI:
    """`model` is a detector or an export. `log` is an unbuffered file, which gets a JSON line for each decision."""
    if UNKNOWN in model.class_names:
        warn(f"A class is called {UNKNOWN!r}, as `POST /` calls a rejected image. `POST /predict` tells them apart.")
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

    app = FastAPI(
        title="hf-ood-prompt",
        version=__version__,
        summary='Classifies images, or says "none of these".',
        lifespan=lifespan,
    )
    guard = [Depends(signed_in)] if token else []
    shared: dict[str, Any] = {"dependencies": [*guard, Depends(timed)], "openapi_extra": OPENAPI_BODY}

    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> JSONResponse:
        monitor.refusals.labels(error.status_code).inc()
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded. It needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", dependencies=guard, response_class=Response)
    async def metrics(request: Request) -> Response:
        """Decisions, scores, latency, refusals and the queue, for Prometheus."""
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(monitor.registry), media_type=media_type)

    @app.post("/", response_model=list[LabelScore], responses=REFUSALS, **shared)
    async def classify(request: Request) -> Any:
        """The Hub's image-classification task, for one image. A rejected one has the label `unknown` first."""
        service.check_room(1)
        uploads, parameters = await read_uploads(request, max_bytes)
        top_k = parameters.get("top_k", HUB_TOP_K)
        if len(uploads) > 1 or type(top_k) is not int or top_k < 1:
            raise HTTPException(400, "Send one image, and as top_k a positive whole number. /predict takes several.")
        (result,) = await service.results(uploads, min(top_k, len(model.class_names)))
        return hub_ranking(result, top_k)

    @app.post(
        "/predict", response_model=list[Predicted], response_model_exclude_unset=True, responses=REFUSALS, **shared
    )
    async def predict(request: Request) -> Any:
        """Label, confidence, score and action, for one image or for each file of a form."""
        service.check_room(1)
        uploads, _ = await read_uploads(request, max_bytes)
        return [
            ({} if upload.name is None else {"path": upload.name})
            | ({"error": result} if isinstance(result, str) else service.answer(result))
            for upload, result in zip(uploads, await service.results(uploads), strict=True)
        ]

    return app
