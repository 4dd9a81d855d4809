"""Which card a push leaves on the Hub. One that someone has written or edited there is never replaced."""

import hashlib
from contextlib import closing
from pathlib import Path

from huggingface_hub import ModelCard

from ..embedding.cache import EmbeddingCache
from ..errors import warn
from .cards import NO_LICENSE, set_license, was_edited


def settle_card(card: Path, on_hub: Path | None, license: str | None) -> None:
    """Delete `card`, which is about to be pushed, where the Hub's must stay. Otherwise give it its licence."""
    theirs = ModelCard.load(on_hub, ignore_metadata_errors=True) if on_hub else None
    with closing(EmbeddingCache(quiet=True)) as cache:
        # The Hub starts a new repo with a card that has a licence and no text.
        is_theirs = on_hub and theirs and theirs.text.strip() and was_edited(on_hub) and _key(on_hub) != _key(card)
        if on_hub and is_theirs and not cache.read_bytes([_key(on_hub)])[0]:
            card.unlink()
            warn(
                "Kept the card that was edited on the Hub. It may be out of date. To get a new one, delete it there "
                "and push again."
            )
        elif was_edited(card):
            cache.write_bytes({_key(card): b"pushed from here"})  # so that its owner's next edit may replace it
        else:
            set_license(card, license or (theirs and theirs.data.get("license")) or NO_LICENSE)
            return
    if license:
        warn(f"The licence was not set, because an edited card is never changed. Write `license: {license}` in it.")


def _key(card: Path) -> bytes:
    return b"card " + hashlib.sha256(card.read_bytes()).digest()
