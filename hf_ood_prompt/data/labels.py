"""Labels, matched between data sets and models by name and never by number."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..defaults import MAX_CLASSES
from ..errors import InputError, check_range, did_you_mean, quoted, warn
from .imagenet import SHARED_NAMES, SIZE, class_number

if TYPE_CHECKING:
    from datasets import Dataset

MAX_NAME_LENGTH = 1000


def readable_name(name: str) -> str:
    """A folder name as words for the text encoder."""
    return " ".join(name.replace("_", " ").replace("-", " ").split()) or name


def own_spelling(name: str, class_names: Sequence[str]) -> str:
    """The class that `name` means, or itself. Letter case, `_` for a space and macOS's accents make no other class."""
    if name in class_names:
        return name
    alike = [own for own in class_names if _key(own) == _key(name)]
    if len(alike) > 1:
        raise InputError(f"{name!r} could mean the class {alike[0]!r} or {alike[1]!r}. Spell it exactly.")
    return alike[0] if alike else name


def plain_spelling(name: str) -> str:
    """Without the differences that cannot be seen: how accents are composed, odd spaces and marks of no width."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", name).split()))


def merge_spellings(names: Iterable[str]) -> dict[str, str]:
    """The class of each name. Names that look the same are one class, and any other stays as it is."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        spellings[plain_spelling(name)].append(name)
    if merged := [plain for plain, same in spellings.items() if len(same) > 1]:
        warn(f"Took names that differ only in their encoding or in spaces as one class each: {quoted(merged)}.")
    return {name: plain if len(same) > 1 else name for plain, same in spellings.items() for name in same}


def _key(name: str) -> str:
    return plain_spelling(re.sub(r"(?<=\w)-(?=\w)|_", " ", plain_spelling(name))).casefold()


def check_one_label_each(labels: Collection[str], where: str) -> None:
    """A cell that lists several labels would become a class of its own."""
    for label in sorted(labels):
        bracketed = re.fullmatch(r"""[\[({]\s*(['"].*|.*,.*|[\d\s.]*)[\])}]""", label)
        # A name may hold a comma, so there every part must be a label of its own.
        by_bar, by_comma = ([part.strip() in labels for part in re.split(mark, label)] for mark in ("[;|]", ","))
        if bracketed or (len(by_bar) > 1 and any(by_bar)) or (len(by_comma) > 1 and all(by_comma)):
            raise InputError(f"{where} has the label {label!r}, which is a list. Give each photo one label, by name.")
    if odd := sorted(label for label in labels if re.search(r"[;|]|^\[.*\]$", label)):
        warn(f"{where} has {quoted(odd)}, each taken as one class. If they are lists, give each photo one label.")


def read_labels(dataset: "Dataset", column: str) -> tuple[np.ndarray, list[str] | None]:
    """A column as int64 codes and the names that they index. Plain whole numbers have no names."""
    import pyarrow as pa

    values = dataset.select_columns(column).with_format("arrow")[:].column(0).combine_chunks()
    names = getattr(dataset.features[column], "names", None)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_()):
        encoded = values.cast(pa.large_string()).dictionary_encode()
        values, names = encoded.indices, encoded.dictionary.to_pylist()
        check_one_label_each(set(names), f"The column {column!r}")
    elif not pa.types.is_integer(values.type) and len(values):
        raise InputError(f"The column {column!r} holds {values.type}, but a label is one name or whole number a row.")
    codes = values.cast(pa.int64()).fill_null(-1).to_numpy()
    blank = [code for code, name in enumerate(names or []) if not name.strip()]
    if len(unlabelled := np.flatnonzero((codes < 0) | np.isin(codes, blank))):
        raise InputError(
            f"{len(unlabelled):,} of {len(codes):,} rows have no label (-1 or empty) in the column {column!r}, "
            f"first row {unlabelled[0]}. Choose a labelled split with --split (split= in Python), or remove those rows."
        )
    if names is not None and len(codes) and codes.max() >= len(names):
        raise InputError(f"The column {column!r} holds the label {codes.max()}, but names only {len(names)} classes.")
    return codes, names


def label_ids(dataset: "Dataset", class_names: Sequence[str]) -> np.ndarray:
    """For each row, the index of its label in `class_names`."""
    if "label" not in dataset.column_names:
        raise InputError(
            f"The data has no 'label' column, only {quoted(dataset.column_names)}. Put the photos in one folder a "
            "class, or name the column with --label-column (label_column= of load_images)."
        )
    codes, names = read_labels(dataset, "label")
    if names is None:
        return _numbered_classes(codes, class_names)
    places, used = {name: index for index, name in enumerate(class_names)}, set(codes.tolist())
    spelled = (
        name if name in places or code not in used else own_spelling(name, class_names)
        for code, name in enumerate(names)
    )
    ids = np.array([places.get(name, -1) for name in spelled], np.int64)
    if unknown := [names[code] for code in np.unique(codes) if ids[code] < 0]:
        numbers, own = np.array([class_number(name) for name in names])[codes], set(map(class_number, class_names))
        if all(names[code].isdecimal() for code in used):
            # Where the classes are named by numbers, any other number is a class that the model lacks.
            by_number = own >= set(numbers.tolist()) or not any(map(str.isdecimal, class_names))
        else:
            by_number = own == set(range(SIZE))
        if by_number and numbers.min() >= 0:
            return _numbered_classes(numbers, class_names)
        raise InputError(
            f"The model has no class {quoted(unknown)}.{did_you_mean(unknown[0], class_names)} "
            f"It knows {quoted(class_names)}. Rename the class in the data, or take its photos out."
        )
    return ids[codes]


def _numbered_classes(codes: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Numbers that classes are named by, or have in ImageNet, mean those classes. Any others count them from 0."""
    by_name = {int(name): index for index, name in enumerate(class_names) if name.isdecimal()}
    by_name = by_name or {class_number(name): index for index, name in enumerate(class_names)}
    can_count = codes.max(initial=0) < len(class_names)
    if by_name.keys() >= set(codes.tolist()):
        ids = np.array([by_name[code] for code in codes.tolist()], np.int64)
        if can_count and (ids != codes).any() and by_name.keys() != set(range(len(class_names))):
            warn("The labels are bare numbers, and were taken for the classes of those names, not for their places.")
        return ids
    if not can_count:
        raise InputError(
            f"The label {codes.max()} is out of range: the {len(class_names)} classes are numbered from 0 to "
            f"{len(class_names) - 1}. Use those numbers, or class names."
        )
    warn(
        f"The labels are bare numbers, and were taken to count the classes {quoted(class_names)} from 0. If the data "
        "has another order, give names or a ClassLabel. A stream's map() keeps that only with features=."
    )
    return codes.copy()


def checked_class_names(names: Any) -> list[str]:
    if isinstance(names, str) or not hasattr(names, "__len__") or not len(names):
        raise InputError("class_names must be a list of names, such as photos.features['label'].names.")
    check_range("The number of classes", len(names), 1, MAX_CLASSES)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError("Each of class_names must be a string that is not blank.")
    check_name_lengths(names)
    check_characters(names)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"class_names repeats {quoted(repeated)}. Name each class once.")
    return [str(name) for name in names]


def check_name_lengths(names: Collection[str]) -> None:
    if long := [name for name in names if len(name) > MAX_NAME_LENGTH]:
        raise InputError(f"The name {long[0][:40]!r}... has {len(long[0]):,} characters, and {MAX_NAME_LENGTH:,} fit.")


def check_characters(names: Iterable[object]) -> None:
    """A lone surrogate cannot be written as UTF-8, so no tokenizer, table or page could take the name."""
    for name in names:
        if isinstance(name, str) and re.search(r"[\ud800-\udfff]", name):
            raise InputError(
                f"The name {name!r} holds a broken character, as from text in another encoding than UTF-8. "
                "Type it again, or rename its folder."
            )


def readable_names_of(class_names: Sequence[str], table: Mapping[str, str]) -> dict[str, str]:
    """The table's entries for these classes. It may hold more, but not only others."""
    given = {unicodedata.normalize("NFC", name): text for name, text in table.items()}
    found = {name: text for name in class_names if (text := given.get(unicodedata.normalize("NFC", name)))}
    check_name_lengths(found.values())
    check_characters(found.values())
    if given and not found:
        raise InputError(
            f"The table of readable names is about {quoted(given)}, and none of the classes ({quoted(class_names)}). "
            "Its first column holds the classes as their folders spell them."
        )
    return found


def class_texts(class_names: Sequence[str], readable_names: Mapping[str, str]) -> list[str]:
    """What the text encoder reads for each class."""
    return [readable_names.get(name) or readable_name(name) for name in class_names]


def warn_of_weak_names(class_names: Sequence[str], readable_names: Mapping[str, str]) -> None:
    if readable_names and (missing := [name for name in class_names if name not in readable_names]):
        warn(f"The table of readable names lacks {quoted(missing)}, so the text encoder reads their folder names.")
    classes = defaultdict(list)
    for name, text in zip(class_names, class_texts(class_names, readable_names), strict=True):
        classes[text.casefold()].append(name)
    for text in SHARED_NAMES:
        if [readable_names.get(name) for name in classes[text]] == [text, text]:
            del classes[text]
    if shared := [f"{text} ({', '.join(same)})" for text, same in classes.items() if len(same) > 1]:
        warn(
            f"Several classes share a readable name: {quoted(shared)}. "
            "Only their photos can tell them apart; give each a name of its own."
        )


def names_in_use(dataset: Any) -> list[str]:
    """The classes that have rows, sorted."""
    if "label" not in getattr(dataset, "column_names", ()):
        raise InputError("The photos have no labels. Put them in one folder a class, or give a data set with 'label'.")
    codes, names = read_labels(dataset, "label")
    if names is None:
        raise InputError("The labels are bare numbers, and names are needed here. Load the data with load_images.")
    return sorted(names[code] for code in np.unique(codes))
