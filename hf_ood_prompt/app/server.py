"""The app's routes. One thread works on the model, and the page can always ask how far it is."""

import asyncio
import base64
import re
import secrets
import warnings
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError, validate_call
from starlette.exceptions import HTTPException as Refusal

from ..errors import InputError, OODPromptWarning
from ..images.decoding import UnreadableImageError
from ..images.views import decode_for
from ..progress import reporting_to
from ..serving.uploads import read_uploads
from .project import MAX_PIXELS
from .views import verdict_view, workspace_view
from .workspace import Workspace

ACTIONS = (
    *("add_class", "assign", "remove_photos", "rename", "remove_class", "use_name", "train", "set_threshold"),
    *("undo", "review", "save", "push"),
)
MAX_BYTES, MAX_WAITING = 64_000_000, 8
# In seconds. It lets the page ask about the photo on screen first.
SAVING_DELAY = 0.2
STAGES = {"Encoding text": "Reading names", "Finding look-alike words": "Reading names", "Training": "Learning"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
}


class _Worker:
    def __init__(self) -> None:
        self.thread, self.waiting = ThreadPoolExecutor(1), 0
        self.busy: dict[str, Any] | None = None

    @contextmanager
    def place(self) -> Iterator[None]:
        """For a photo, from before its bytes are read."""
        if self.waiting >= MAX_WAITING:
            raise HTTPException(503, "Many photos are waiting. Try again in a moment.", {"Retry-After": "1"})
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1

    async def run(self, work: Callable[[], Any]) -> Any:
        def report(share: float, stage: str) -> None:
            self.busy = {"text": STAGES.get(stage, "Looking at the photos"), "share": share}

        def reported() -> Any:
            self.busy = {"text": "Working", "share": None}
            try:
                # The package's warnings speak to programmers. The page has its own words for those that matter.
                with warnings.catch_warnings(action="ignore", category=OODPromptWarning), reporting_to(report):
                    return work()
            finally:
                self.busy = None

        # A page that is closed or reloaded does not stop the work.
        return await asyncio.shield(asyncio.wrap_future(self.thread.submit(reported)))


def create_app(space: Workspace | None, model: Any = None, password: str | None = None, local: bool = True) -> FastAPI:
    """An editor of `space`; or with None, a page on which visitors can only try `model`."""
    app, worker = FastAPI(openapi_url=None), _Worker()

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        if password and not _knows(password, request):
            return Response("Give the password. Any user name will do.", 401, {"WWW-Authenticate": "Basic"})
        # Otherwise another site could reach a local page under a host name of its own, or post a form to it.
        is_rebound = space and local and request.url.hostname not in ("127.0.0.1", "localhost", "::1")
        if (is_rebound and not password) or (request.method == "POST" and "x-app" not in request.headers):
            return JSONResponse({"error": "Only the app's own page may do that."}, 403)
        response = await proceed(request)
        response.headers.update(HEADERS)
        return response

    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, UnreadableImageError):
            return JSONResponse({"error": f"it cannot be used as a photo: {error.reason}"}, 400)
        return JSONResponse({"error": re.sub(r" ?\([^()]*(--|=)[^()]*\)", "", str(error))}, 400)

    @app.post("/api/try")
    async def try_photo(request: Request) -> Any:
        def decide(content: bytes) -> dict[str, Any]:
            own = space.trained if space else model
            image = decode_for(content, own.image_size, MAX_PIXELS)
            return verdict_view(own.explain(image, top_k=5)[0], own._rule(), image)

        with worker.place():
            uploads, _ = await read_uploads(request, MAX_BYTES)
            return await worker.run(lambda: decide(uploads[0].content))

    if space:
        _add_editing(app, space, worker)
    else:
        app.get("/api/state")(lambda: {"read_only": True, "step": 0, "classes": model.class_names})
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _add_editing(app: FastAPI, space: Workspace, worker: _Worker) -> None:
    view = worker.thread.submit(workspace_view, space).result()

    @app.get("/api/state")
    async def state(known: int = -1) -> Any:
        """All of it only where the page does not have this step."""
        return ({} if known == view["step"] else view) | {"busy": worker.busy}

    @app.post("/api/photos")
    async def store(request: Request, name: str = "") -> Any:
        with worker.place():
            uploads, _ = await read_uploads(request, MAX_BYTES)
            return {"photo": await asyncio.to_thread(space.project.store, uploads[0].content, name)}

    @app.get("/api/pictures/{digest}")
    async def picture(digest: str) -> Response:
        if not space.project.has(digest):
            raise HTTPException(404, "There is no such photo.")
        return FileResponse(space.project.picture(digest), headers={"Cache-Control": "private, max-age=86400"})

    @app.post("/api/do/{action}")
    async def act(action: str, arguments: dict[str, Any]) -> Any:
        def work() -> Any:
            nonlocal view
            try:
                message = validate_call(getattr(space, action))(**arguments)
            except ValidationError as error:
                raise HTTPException(400, "Something is missing or mistyped. Check it, and try again.") from error
            view = workspace_view(space)
            return view | {"message": message, "busy": None}

        if action not in ACTIONS:
            raise HTTPException(404, "There is no such action.")
        result = await worker.run(work)
        # While the user reads the result. If this fails, the next step tries again, and says why.
        asyncio.get_running_loop().call_later(SAVING_DELAY, worker.thread.submit, space.finish_saving)
        return result

    @app.get("/api/model.zip")
    async def archive() -> Response:
        return Response(await worker.run(space.archive), media_type="application/zip")

    @app.get("/api/sorted.csv")
    async def table() -> Response:
        return Response((await worker.run(space.table)).encode("utf-8-sig", "replace"), media_type="text/csv")


def _knows(password: str, request: Request) -> bool:
    with suppress(ValueError):
        given = base64.b64decode(request.headers.get("authorization", "").partition(" ")[2]).partition(b":")[2]
        return secrets.compare_digest(given, password.encode())
    return False
