"""The commands that listen on a port."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from typer import Argument, Option

from .. import defaults
from ..errors import InputError, require_extra
from ..progress import say
from . import options

GRACE_SECONDS = 120


def serve(
    model: options.ModelOrExport,
    host: options.Host = defaults.HOST,
    port: options.Port = 8000,
    token: Annotated[
        str | None, Option(help="A secret that requests must send as a bearer token.", envvar="HF_OOD_PROMPT_TOKEN")
    ] = None,
    max_mb: Annotated[float, Option(min=0, help="The largest request to accept, in MB.")] = defaults.MAX_BODY_MB,
    max_queue: Annotated[
        int, Option(min=1, help="How many images may wait for the model. Further requests get status 503.")
    ] = defaults.MAX_QUEUE,
    threshold: options.ThresholdValue = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    log: Annotated[
        str | None,
        Option(help="Add a line of JSON to this file for each decision. Give - for standard output.", metavar="FILE"),
    ] = None,
    max_total_mb: Annotated[
        float | None,
        Option(
            help="How many MB all open uploads may hold together. Further requests get status 503. "
            f"[default: {defaults.MAX_TOTAL_MB:g}, or --max-mb if that is larger]"
        ),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(
            help="Let web pages from this origin, such as https://shop.example, call the server (CORS). "
            "Repeat the flag for more origins.",
            metavar="ORIGIN",
        ),
    ] = None,
) -> None:
    """Classify images over HTTP. The running server describes its routes at /docs."""
    require_extra("serve", "`serve`", "fastapi", "uvicorn", "python_multipart", "prometheus_client")
    if token is not None and not token.strip():
        raise InputError("--token is empty. Give a secret, or leave it out.")
    if max_total_mb is not None and max_total_mb < max_mb:
        raise InputError(f"--max-total-mb must be at least --max-mb, which is {max_mb:g}, so that one request fits.")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import uvicorn

    from ..auto import load_predictor
    from ..serving.routes import checked_origin, create_app

    origins = [checked_origin(each) for each in allow_origin or ()]
    with _bound(host, port) as listener, nullcontext() if log is None else _opened_log(log) as lines:
        # OpenMP keeps a team for each thread that used it, and a second team slows the batcher's. This one's ends.
        with ThreadPoolExecutor(1) as loader:
            loading: dict[str, Any] = {
                "revision": revision,
                "backbone": backbone,
                "encoder": encoder,
                "dtype": dtype,
                "device": device,
                # With another threshold, they keep a retired class's photos rejected.
                "with_examples": threshold is not None,
            }
            detector = loader.submit(load_predictor, model, inference_only=True, light=True, **loading).result()
        if threshold is not None:
            detector.set_threshold(threshold)
        app = create_app(detector, token, max_mb, max_queue, lines, max_total_mb=max_total_mb, allow_origins=origins)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS))
        # Uvicorn finishes the requests in flight, and then raises the signal again.
        signal.signal(signal.SIGTERM, server.handle_exit)
        listener.listen()
        say(f"Serving on {_url(host, listener)}")
        with suppress(KeyboardInterrupt):
            server.run([listener])


def app(
    model: Annotated[str | None, Argument(help="A saved model to start from.", metavar="[MODEL]")] = None,
    host: options.Host = defaults.HOST,
    port: options.Port = 7860,
    project: Annotated[
        Path | None, Option(help="Where the work is kept. [default: a folder here, named on the page]", metavar="DIR")
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="Visitors can only try photos.")] = False,
    password: Annotated[
        str | None, Option(help=f"Needed to change a model beyond {defaults.HOST}.", envvar="HF_OOD_PROMPT_PASSWORD")
    ] = None,
    revision: options.Revision = None,
    backbone: Annotated[str | None, Option(help="For a new model; or MODEL's, where it has moved.")] = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Train, try, correct and save a model in the browser."""
    require_extra("app", "`app`", "fastapi", "uvicorn", "python_multipart")
    if read_only and (model is None or project):
        raise InputError("--read-only needs a MODEL to show, and keeps no --project.")
    with _bound(host, port) as listener:
        is_local = listener.getsockname()[0] in (defaults.HOST, "::1")
        if not (is_local or read_only or password):
            raise InputError(
                f"On {host}, anyone who reaches the page could change the model. Give --password or --read-only."
            )
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        import uvicorn

        from ..app.opening import open_workspace
        from ..app.server import create_app
        from ..auto import load_predictor

        loading: dict[str, Any] = {"backbone": backbone, "dtype": dtype, "device": device}
        if read_only:
            shown = load_predictor(
                str(model), inference_only=True, light=True, with_examples=False, revision=revision, **loading
            )
            page, kept = create_app(None, shown, password, is_local), ""
        else:
            space = open_workspace(project, model, revision, **loading)
            page, kept = create_app(space, None, password, is_local), f" Your work is saved in {space.project.folder}."
        listener.listen()
        say(f"Open {_url(host, listener)} in a browser. Ctrl-C stops the app.{kept}")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(page, log_level="warning")).run([listener])


def _opened_log(name: str) -> BinaryIO:
    """Unbuffered, so that each line is there at once, and a failed one is not tried again."""
    try:
        return open(1 if name == "-" else name, "ab", buffering=0, closefd=name != "-")
    except OSError as error:
        raise InputError(f"Cannot write the log {name!r}: {error.strerror}. Choose another --log.") from error


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use is told at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port or --host."
        ) from error
    return listener


def _url(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
