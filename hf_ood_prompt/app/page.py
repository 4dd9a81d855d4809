"""The page: its controls, and which action of the workspace each one starts."""

import html
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ..defaults import ANSWERED_SCORE
from ..errors import InputError
from . import views
from .workspace import Workspace

CHOICES_SHOWN = 20
# No class has an empty name.
NONE_OF_THESE = ("None of these", "")
PHOTO: dict[str, Any] = {"type": "filepath", "image_mode": None, "buttons": [], "height": 320}


def launch(space: Workspace, host: str, port: int | None, read_only: bool, password: str | None, is_local: bool) -> Any:
    with gr.Blocks(
        title="hf-ood-prompt", analytics_enabled=False, delete_cache=(600, 600) if read_only else None
    ) as page:
        if read_only:
            _demo(space)
        else:
            _Editor(space, page)
    # Otherwise another site could reach a local page under a host name of its own.
    local_only = [Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost", "[::1]"])]
    page.launch(
        server_name=host,
        server_port=port,
        auth=(lambda _, given: secrets.compare_digest(given.encode(), password.encode())) if password else None,
        auth_message="Any user name will do.",
        theme=gr.themes.Default(
            primary_hue="teal", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
        ).set(body_text_color_subdued="*neutral_500"),
        css_paths=Path(__file__).with_name("style.css"),
        app_kwargs={"middleware": local_only if is_local and not (read_only or password) else []},
        footer_links=[],
        max_file_size="64mb",
        share=False,
        ssr_mode=False,
        enable_monitoring=False,
        quiet=True,
        prevent_thread_lock=True,
    )
    return page


def _demo(space: Workspace) -> None:
    """Nothing here can change the model, and no visitor sees another's photo or the owner's."""

    def decide(file: str | None) -> str:
        try:
            return views.verdict(space.model.explain(file, top_k=5)[0] if file else None, file, shows_shots=False)
        except InputError as error:
            raise gr.Error("This file cannot be read as an image.") from error

    gr.HTML(views.status(space), padding=False)
    with gr.Row():
        with gr.Column():
            photo = gr.Image(label="Photo", sources=["upload", "webcam"], elem_id="photo", **PHOTO)
        with gr.Column():
            verdict = gr.HTML(views.verdict(None), padding=False)
    photo.change(decide, photo, verdict)


class _Editor:
    """After every action, and when the page loads, all that shows the workspace is drawn anew."""

    def __init__(self, space: Workspace, page: Any) -> None:
        self.space = space
        self.shown: dict[Any, Callable[[], Any]] = {}
        self.actions: list[tuple[Any, Callable[..., Any], list[Any], Any]] = []
        self.status = gr.HTML(padding=False)
        with gr.Tabs():
            for title in ("Teach", "Try", "Review", "Threshold", "Save"):
                with gr.Tab(title):
                    getattr(self, f"_{title.lower()}")()
        outputs = [self.status, *self.shown]
        for event, action, inputs, busy in self.actions:
            options = {"show_progress_on": busy or self.status, "concurrency_id": "model", "api_visibility": "private"}
            event(self._handler(action), inputs, outputs, show_progress="full" if busy else "hidden", **options)
        page.load(self._restored, None, [*outputs, self.photo], concurrency_id="model", show_progress_on=self.status)

    def _show(self, component: Any, value: Callable[[], Any]) -> Any:
        self.shown[component] = value
        return component

    def _emptied(self, component: Any) -> Any:
        return self._show(component, lambda: None)

    def _on(self, event: Any, action: Callable[..., Any], *inputs: Any, busy: Any = None) -> None:
        """`action` gets the values of `inputs`. With `busy`, a component that shows its progress, also `progress`."""
        self.actions.append((event, action if busy else lambda *values, progress: action(*values), list(inputs), busy))

    def _handler(self, action: Callable[..., Any]) -> Callable[..., Any]:
        def handle(progress: Any = gr.Progress(), *values: Any) -> list[Any]:  # noqa: B008
            try:
                with self.space.step():
                    action(*values, progress=progress)
            except InputError as error:
                gr.Warning(html.escape(str(error)))  # On a phone, the top of the page may be out of sight.
                return self._drawn(str(error))
            return self._drawn()

        return handle

    def _drawn(self, error: str | None = None) -> list[Any]:
        return [views.status(self.space, error), *(value() for value in self.shown.values())]

    def _restored(self) -> list[Any]:
        return [*self._drawn(), self.space.tried]

    def _teach(self) -> None:
        space = self.space
        with gr.Row():
            with gr.Column():
                name = gr.Textbox(
                    label="Class", placeholder="A new name, or one that is listed", elem_id="class", max_lines=1
                )
                files = self._emptied(gr.File(label="Its photos", file_count="multiple", height=170, elem_id="photos"))
                with gr.Accordion("Use the webcam", open=False):
                    camera = self._emptied(gr.Image(label="Each snapshot is added", sources=["webcam"], **PHOTO))
                with gr.Row():
                    named, remove = (
                        gr.Button(text, size="sm", min_width=120) for text in ("Add by name alone", "Remove")
                    )
                train = gr.Button("Train", variant="primary")
            with gr.Column():
                classes = self._show(gr.HTML(padding=False), lambda: views.classes(space))
        self._on(files.upload, space.add, name, files)
        self._on(camera.input, lambda name, file: space.add(name, [file]) if file else None, name, camera)
        self._on(named.click, lambda name: space.add(name, []), name)
        self._on(remove.click, space.remove, name)
        self._on(train.click, space.train, busy=classes)

    def _answers(self, label: str, file: Callable[[], str | None], elem_id: str) -> None:
        """One click on a class, or a typed name."""
        space = self.space

        def choices() -> Any:
            names = space.model.class_names[:CHOICES_SHOWN] if file() else []
            return gr.update(choices=[*names, NONE_OF_THESE], value=None, visible=bool(names))

        radio = self._show(gr.Radio(label=label, visible=False, elem_id=elem_id), choices)
        typed = gr.Textbox(label="Or type a class", placeholder="New or known, then Enter", visible=False, max_lines=1)
        self._show(typed, lambda: gr.update(value="", visible=bool(file())))
        self._on(radio.input, lambda name: None if name is None else space.answer(file(), name or None), radio)
        self._on(typed.submit, lambda name: space.answer(file(), name), typed)

    def _try(self) -> None:
        space = self.space
        with gr.Row():
            self.photo = gr.Image(label="Photo", sources=["upload", "webcam"], elem_id="photo", **PHOTO)
            with gr.Column():
                verdict = self._show(gr.HTML(padding=False), lambda: views.verdict(space.explanation(), space.tried))
                self._answers("Wrong? Say what it is", lambda: space.tried, "correction")
        self._on(self.photo.input, lambda file, progress: space.try_photo(file), self.photo, busy=verdict)

    def _review(self) -> None:
        space = self.space
        with gr.Row():
            with gr.Column():
                folder = gr.File(label="A folder of photos", file_count="directory", height=170, elem_id="folder")
                files = gr.UploadButton("Or choose photos", file_count="multiple", size="sm")
            with gr.Column(scale=2):
                question = self._show(gr.HTML(padding=False), lambda: views.question(space))
                self._answers("What is it?", lambda: space.questions[0].path if space.questions else None, "answer")
                skip = self._show(gr.Button("Skip", size="sm"), lambda: gr.update(visible=bool(space.questions)))
        self._on(self._emptied(folder).upload, space.review, folder, busy=question)
        self._on(files.upload, space.review, files, busy=question)
        self._on(skip.click, lambda: space.questions and space.questions.pop(0))

    def _threshold(self) -> None:
        space = self.space

        def limits() -> Any:
            if not space.model or (cut := space.model.threshold) is None:
                return gr.update(visible=False)
            scores = np.concatenate([*views.scores(space), [cut]])
            scores = scores[(abs(scores) < ANSWERED_SCORE / 100) | (scores == cut)]
            return gr.update(
                minimum=np.floor(scores.min()) - 1, maximum=np.ceil(scores.max()) + 1, value=round(cut, 2), visible=True
            )

        about = "Higher rejects more. It stays where you put it."
        slider = gr.Slider(
            -100, 100, step=0.01, label="Threshold", info=about, visible=False, buttons=[], elem_id="cut"
        )
        self._show(slider, limits)
        self._show(gr.HTML(padding=False), lambda: views.threshold(space))
        self._on(slider.release, space.set_threshold, slider)

    def _save(self) -> None:
        space, made = self.space, list[str]()
        with gr.Row():
            with gr.Column():
                folder = gr.Textbox("my-model", label="Folder, where the app runs", elem_id="output", max_lines=1)
                overwrite = gr.Checkbox(label="Overwrite a model that is there")
                save = gr.Button("Save the model", variant="primary")
                pack = gr.Button("Download as a zip file")
                self._show(
                    gr.File(label="Model", visible=False),
                    lambda: gr.update(value=made.pop(), visible=True) if made else gr.update(visible=False),
                )
            with gr.Column():
                about = "It uses the login of `hf auth login`. The model holds features of your photos."
                repo = gr.Textbox(label="Repo on the Hub", placeholder="user/name", info=about, max_lines=1)
                private = gr.Checkbox(True, label="Private")
                push = gr.Button("Push to the Hub")
        self._on(save.click, space.save, folder, overwrite)
        self._on(pack.click, lambda: made.append(space.archive()))
        self._on(push.click, lambda repo, private, progress: space.push(repo, private), repo, private, busy=repo)
