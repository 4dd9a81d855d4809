"""The app's routes. One thread works on the model, and the page can always ask how far it is."""

import asyncio
import base64
import io
import json
import mimetypes
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError, validate_call
from starlette.exceptions import HTTPException as Refusal

from ..errors import InputError
from ..images.decoding import UnreadableImageError, decode_image
from ..images.losses import Losses
from ..images.views import decode_for
from ..progress import reporting_to
from ..serving.uploads import Room, read_body, read_uploads
from .notices import failure_in_plain_words, in_plain_words, noticing
from .project import MAX_PIXELS
from .views import history_view, scores_view, suspects_view, verdict_view, workspace_view
from .workspace import Workspace

ACTIONS = (
    *("add_class", "assign", "remove_photos", "rename", "remove_class", "use_name", "train", "set_threshold"),
    *("undo", "redo", "review", "clear_review", "save", "push"),
)
FINDINGS = {"suspects": suspects_view, "scores": scores_view}
LARGE_SIDE = 1280
MAX_BYTES, MAX_WAITING = 64_000_000, 8
# Enough to name 100,000 photos.
MAX_ACTION_BYTES = 8_000_000
# In seconds. It lets the page ask about the photo on screen first.
SAVING_DELAY = 0.2
STAGES = {"Encoding text": "Reading names", "Finding look-alike words": "Reading names", "Training": "Learning"}
POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors"
EDITOR_HEADERS = {
    "Content-Security-Policy": f"{POLICY} 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
}
# The Hub shows a Space in a frame.
READ_ONLY_HEADERS = {"Content-Security-Policy": f"{POLICY} https://huggingface.co", "X-Content-Type-Options": "nosniff"}
# Windows takes these from its registry, where a script is often plain text, which no browser runs.
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".jpg": "image/jpeg"}
BUSY = "it came while many others were waiting. Try again in a moment"
# By status. The page puts a file's name before each.
BAD_UPLOADS = {400: "it is empty, or no photo", 408: "it took too long to arrive", 413: "it is larger than 64 MB"}
MISTYPED = "Something is missing or mistyped. Check it, and try again."
LOCAL_HOSTS = ("127.0.0.1", "localhost", "[::1]")


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, since a path or a mistyped name may hold what UTF-8 cannot write."""
        return json.dumps(content, allow_nan=False).encode()


class _Worker:
    def __init__(self) -> None:
        self.thread, self.waiting = ThreadPoolExecutor(1), 0
        self.room = Room(MAX_WAITING * MAX_BYTES)
        self.busy: dict[str, Any] | None = None

    @asynccontextmanager
    async def photo_of(self, request: Request) -> AsyncIterator[bytes]:
        """A photo waits only once it has arrived, so that silent connections keep nobody out."""
        with self.room.share() as hold:
            try:
                uploads, _ = await read_uploads(request, MAX_BYTES, hold)
            except Refusal as error:
                reason = BUSY if error.status_code == 503 else BAD_UPLOADS.get(error.status_code, BAD_UPLOADS[400])
                raise HTTPException(error.status_code, reason, error.headers) from error
            if self.waiting >= MAX_WAITING:
                raise HTTPException(503, BUSY, {"Retry-After": "1"})
            self.waiting += 1
            try:
                yield uploads[0].content
            finally:
                self.waiting -= 1

    async def run(self, work: Callable[[], Any]) -> Any:
        def report(share: float, stage: str) -> None:
            self.busy = {"text": STAGES.get(stage, "Looking at the photos"), "share": share}

        def reported() -> Any:
            self.busy = {"text": "Working", "share": None}
            try:
                with reporting_to(report):
                    return work()
            finally:
                self.busy = None

        # A page that is closed or reloaded does not stop the work.
        return await asyncio.shield(asyncio.wrap_future(self.thread.submit(reported)))


def create_app(space: Workspace | None, model: Any = None, password: str | None = None, local: bool = True) -> FastAPI:
    """An editor of `space`; or with None, a page on which visitors can only try `model`."""
    app = FastAPI(openapi_url=None, default_response_class=_Json)
    worker = _Worker()
    for suffix, media_type in MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)

    def refusal(request: Request) -> Response | None:
        if password and not _knows(password, request):
            return Response("Give the password. Any user name will do.", 401, {"WWW-Authenticate": "Basic"})
        # Otherwise another site could reach a local page under a host name of its own, or post a form to it.
        host = _host_of(request)
        is_rebound = space and local and not password and host not in LOCAL_HOSTS
        if host is None or is_rebound or (request.method == "POST" and "x-app" not in request.headers):
            return _Json({"error": "Only the app's own page may do that."}, 403)
        return None

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = refusal(request) or await proceed(request)
        response.headers.update(EDITOR_HEADERS if space else READ_ONLY_HEADERS)
        return response

    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> JSONResponse:
        return _Json({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, UnreadableImageError):
            return _Json({"error": f"it cannot be used as a photo: {error.reason}"}, 400)
        return _Json({"error": failure_in_plain_words(error, space.project.file_names if space else {})}, 400)

    @app.post("/api/try")
    async def try_photo(request: Request) -> Any:
        def decide(content: bytes) -> dict[str, Any]:
            own = space.trained if space else model
            with noticing({}) as notices:
                losses = Losses(quiet=True)
                image = decode_for(content, own.image_size, MAX_PIXELS, losses)
                verdict = verdict_view(own.explain(image, top_k=5)[0], own._rule(), image)
            notices += [in_plain_words(kind.format("This photo"), {}) for kind in sorted(losses.kinds)]
            return verdict | {"notices": notices}

        async with worker.photo_of(request) as content:
            return await worker.run(lambda: decide(content))

    if space:
        _add_editing(app, space, worker)
    else:
        app.get("/api/state")(lambda: {"read_only": True, "step": 0, "classes": model.class_names})
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _add_editing(app: FastAPI, space: Workspace, worker: _Worker) -> None:
    def viewed(action: str | None = None) -> dict[str, Any]:
        # A step's number comes back with Undo, and says nothing of a restart.
        return workspace_view(space) | history_view(space.project, action) | {"version": secrets.token_hex(8)}

    view: dict[str, Any] = worker.thread.submit(viewed).result() | {"notices": []}

    @app.get("/api/state")
    async def state(known: str = "") -> Any:
        """All of it only where the page does not have this version."""
        return ({} if known == view["version"] else view) | {"busy": worker.busy}

    @app.get("/api/findings/{name}")
    async def findings(name: str) -> Any:
        def find() -> dict[str, Any]:
            return {"step": space.project.step.number, "rows": FINDINGS[name](space) if space.model else []}

        if name not in FINDINGS:
            raise HTTPException(404, "There is no such finding.")
        return await asyncio.wrap_future(worker.thread.submit(find))

    @app.post("/api/photos")
    async def store(request: Request, name: str = "") -> Any:
        async with worker.photo_of(request) as content:
            return {"photo": await asyncio.to_thread(space.project.store, content, name)}

    @app.get("/api/pictures/{digest}")
    def picture(digest: str, large: bool = False) -> Response:
        if not space.project.has(digest):
            raise HTTPException(404, "There is no such photo.")
        headers = {"Cache-Control": "private, max-age=86400"}
        if large:
            return Response(_enlarged(space.project.photo(digest)), headers=headers, media_type="image/jpeg")
        return FileResponse(space.project.picture(digest), headers=headers)

    @app.post("/api/do/{action}")
    async def act(action: str, request: Request) -> Any:
        def work(arguments: dict[str, Any]) -> Any:
            nonlocal view
            with noticing(space.project.file_names) as notices:
                try:
                    message = validate_call(getattr(space, action))(**arguments)
                except ValidationError as error:
                    raise HTTPException(400, MISTYPED) from error
                view = viewed(action) | {"notices": notices}
            return view | {"message": message, "busy": None}

        if action not in ACTIONS:
            raise HTTPException(404, "There is no such action.")
        with worker.room.share() as hold:
            arguments = _arguments_in(await read_body(request, MAX_ACTION_BYTES, hold))
            result = await worker.run(lambda: work(arguments))
        # While the user reads the result. If this fails, the next step tries again, and says why.
        asyncio.get_running_loop().call_later(SAVING_DELAY, worker.thread.submit, space.finish_saving)
        return result

    @app.get("/api/model.zip")
    async def archive() -> Response:
        return Response(await worker.run(space.archive), media_type="application/zip")

    @app.get("/api/sorted.csv")
    async def table() -> Response:
        text = await worker.run(lambda: space.pool.table(space.model))
        return Response(text.encode("utf-8-sig", "replace"), media_type="text/csv")


def _enlarged(photo: Path) -> bytes:
    image = decode_image(photo.read_bytes(), min_side=LARGE_SIDE, max_pixels=MAX_PIXELS)
    image.thumbnail((LARGE_SIDE, LARGE_SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()


def _arguments_in(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        arguments = json.loads(body)
        if isinstance(arguments, dict):
            return arguments
    raise HTTPException(400, MISTYPED)


def _host_of(request: Request) -> str | None:
    """From the header itself: for one that it cannot parse, Starlette gives the server's own address."""
    header = ",".join(request.headers.getlist("host")).lower()
    found = re.fullmatch(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?", header)
    return found[1] if found and int(found[2] or 0) < 2**16 else None


def _knows(password: str, request: Request) -> bool:
    with suppress(ValueError):
        given = base64.b64decode(request.headers.get("authorization", "").partition(" ")[2]).partition(b":")[2]
        return secrets.compare_digest(given, password.encode())
    return False
