"""The names in a zip that does not say how they are encoded."""

import re
import zipfile

_UTF8_NAME = 0x800
_WORD = re.compile(r"[A-Za-z\x80-\U0010ffff]+")
_WESTERN = re.compile(r"[A-Za-zÀ-ÖØ-öø-ÿ]+")
# In Shift-JIS, GBK and Big5, a character's second byte can be any ASCII letter, or a backslash.
_BYTE_PAIRS = re.compile(r"(?:[^\x00-\x7f].)+")
# That byte can also be a sign, such as "[" or "_", at which `_WORD` would stop.
_WORD_OF_PAIRS = re.compile(r"(?:[^\x00-\x7f][^\x00-\x3f]|[A-Za-z\x80-\U0010ffff])+")
_KANA = re.compile(r"[\u3041-\u30ff]{2}")
_SPLIT_CHARACTER = re.compile(r"[^\x00-\x7f]\\")


def zip_names(archive: zipfile.ZipFile) -> tuple[list[str], list[str]]:
    """The name of each entry, and those of them that could only be read in the code page of DOS."""
    names = []
    guessed = []
    for info in archive.infolist():
        name = info.filename
        # macOS and Linux write UTF-8 without saying so, and Python then reads the names in the code page of DOS.
        if not info.flag_bits & _UTF8_NAME and name == info.orig_filename:
            try:
                name = name.encode("cp437").decode()
            except UnicodeError:
                guessed.append(name)
        names.append(name)
    if garbled := _garbled(guessed, names):
        raise ValueError(
            f"its names are not UTF-8 but in a local encoding, such as Shift-JIS or GBK, so {garbled!r} is garbled "
            "and classes could be mixed up"
        )
    return names, guessed


def _garbled(guessed: list[str], names: list[str]) -> str | None:
    """Only the names of folders can become classes, and not that of one which wraps all the others."""
    if split := next(filter(_SPLIT_CHARACTER.search, guessed), None):
        return split
    is_wrapped = len({name.split("/")[0] for name in names}) == 1 and any(name.count("/") > 1 for name in names)
    start = 1 if is_wrapped else 0
    folders = {folder for name in guessed for folder in re.split(r"[/\\]", name)[start:-1]}
    words = sorted({word for folder in folders for word in _WORD.findall(folder) if not word.isascii()})
    if words and all(map(_BYTE_PAIRS.fullmatch, words)):
        return words[0]
    return next((word for word in words if not _WESTERN.fullmatch(word)), None) or _japanese(folders)


def _japanese(folders: set[str]) -> str | None:
    """Much of Shift-JIS reads as Western letters in the code page of DOS, but few Western words read as Japanese."""
    words = sorted({word for folder in folders for word in _WORD_OF_PAIRS.findall(folder) if not word.isascii()})
    readings = [word.encode("cp437").decode("cp932", "replace") for word in words]
    if words and all(map(_BYTE_PAIRS.fullmatch, words)) and "\ufffd" not in "".join(readings):
        return words[0]
    return next((word for word, reading in zip(words, readings, strict=True) if _KANA.search(reading)), None)
