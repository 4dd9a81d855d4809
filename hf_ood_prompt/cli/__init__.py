"""The `hf-ood-prompt` command: argument parsing and printing. Each command imports its work when it runs."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from .. import __version__
from ..errors import InputError, OODPromptWarning
from ..progress import say
from . import (
    benchmark,
    calibrate,
    evaluate,
    export,
    longtail,
    monitor,
    predict,
    push,
    segment,
    selective,
    serve,
    train,
    update,
    words,
)

app = typer.Typer(
    help='Few-shot image classifiers that also say "none of these".',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    predict.predict,
    evaluate.evaluate,
    monitor.compare,
    monitor.drift,
    benchmark.benchmark,
    calibrate.calibrate,
    calibrate.tune_odin,
    update.review,
    words.words,
    push.push,
    export.export,
    serve.serve,
    serve.app,
):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True})(update.update)  # for `--remove A B`
app.add_typer(longtail.app, name="longtail")
app.add_typer(selective.app, name="selective")
app.add_typer(segment.app, name="segment")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hf-ood-prompt {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
        if not sys.stdout.isatty() and not os.environ.get("PYTHONIOENCODING"):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows would use its ANSI code page.
    words = sys.argv[1:] if arguments is None else arguments
    # For these commands, the status 1 is the alarm, and no failure may look like it.
    gives_verdict = bool(words) and words[0] in monitor.COMMANDS
    failure = monitor.CANNOT_JUDGE if gives_verdict else 1
    try:
        if gives_verdict:
            monitor.remove_results(words)
        with warnings.catch_warnings():
            warnings.simplefilter("always", OODPromptWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            app(arguments, prog_name="hf-ood-prompt")
    except (InputError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(failure)
    except ModuleNotFoundError as error:  # where only requirements-runtime.txt is installed
        say(
            f"Error: {error}. This needs the full install: run `pip install .` in the project's folder. "
            "Without it, you can only run `predict` or `serve` on a folder that `export` wrote."
        )
        sys.exit(failure)
    except Exception:
        if not gives_verdict:
            raise
        traceback.print_exc()
        sys.exit(failure)
