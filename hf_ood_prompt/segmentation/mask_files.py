"""Where predicted masks go: DIR/<stem>.png, without harm to any file that is not an earlier prediction."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image, PngImagePlugin

from ..errors import InputError, quoted
from ..writing import replacing_file

_MARK = ("Software", "hf_ood_prompt")


def plan_mask_files(photos: Iterable[Path], folder: Path, overwrite: bool) -> dict[Path, Path]:
    """Each photo's mask file. Earlier predictions in `folder` are no photos."""
    by_stem: dict[str, Path] = {}
    for photo in photos:
        if photo.parent.resolve() == folder.resolve() and _is_prediction(photo):
            continue
        # Some file systems take names that differ in case or in the form of accents for one.
        first = by_stem.setdefault(unicodedata.normalize("NFC", photo.stem).casefold(), photo)
        if first.resolve() != photo.resolve():
            raise InputError(
                f"The masks of {str(first)!r} and {str(photo)!r} would both be {photo.stem}.png. "
                "Rename one, or give each folder an --output of its own."
            )
    plan = {photo: folder / f"{photo.stem}.png" for photo in by_stem.values()}
    if not plan:
        raise InputError(f"{str(folder)!r} holds only predicted masks. Give the photos.")
    sources = {photo.resolve() for photo in plan}
    if own := [str(file) for file in plan.values() if file.resolve() in sources]:
        raise InputError(f"Masks would replace the photos {quoted(own)}. Choose another folder for --output.")
    if not overwrite and (
        others := [str(file) for file in plan.values() if file.exists() and not _is_prediction(file)]
    ):
        raise InputError(
            f"Masks would replace {quoted(others)}, which this command did not write. "
            "Choose another folder, or pass --overwrite."
        )
    return plan


def save_mask(mask: Image.Image, file: Path) -> None:
    """Whole or not at all."""
    info = PngImagePlugin.PngInfo()
    info.add_text(*_MARK)
    with replacing_file(file) as scratch:
        mask.save(scratch, "PNG", pnginfo=info)


def _is_prediction(file: Path) -> bool:
    with suppress(OSError), Image.open(file, formats=["PNG"]) as image:
        return _MARK in image.info.items()
    return False
