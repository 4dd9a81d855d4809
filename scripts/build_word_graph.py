"""Builds hf_ood_prompt/mining/wordnet/ from WordNet 3.0's database files.

    apt-get install wordnet-base
    python scripts/build_word_graph.py /usr/share/wordnet

It keeps the common nouns and their "is a kind of" links. Proper names are left out, and so are words for people and
those marked as offensive: a model shows its words to its users, as reasons against a photo.
"""

import json
import lzma
import sys
from pathlib import Path

TARGET = Path(__file__).parents[1] / "hf_ood_prompt/mining/wordnet"
PEOPLE_FILE = "18"
# The senses "disparagement", "ethnic slur" and "obscenity", which offensive ones point to as their usage.
OFFENSIVE = {"06717170", "06718862", "07124340"}


def main(database: Path) -> None:
    lines = (database / "data.noun").read_text().splitlines()
    licence = [line.strip().partition(" ")[2] for line in lines if line.startswith(" ")]
    senses: dict[str, tuple[list[str], list[str]]] = {}
    for line in lines[len(licence) :]:
        offset, file, _, word_count, *rest = line.partition(" | ")[0].split()
        end = 2 * int(word_count, 16)
        links = list(zip(rest[end + 1 :: 4], rest[end + 2 :: 4], strict=True))
        if file != PEOPLE_FILE and not any(kind == "@i" or (kind == ";u" and to in OFFENSIVE) for kind, to in links):
            senses[offset] = [word.replace("_", " ") for word in rest[:end:2]], [to for k, to in links if k == "@"]
    number = {offset: index for index, offset in enumerate(senses)}
    graph = {
        "format_version": 1,
        "words": ["|".join(words) for words, _ in senses.values()],
        # As steps from the sense itself, which are small numbers and compress well.
        "parents": [
            [number[to] - own for to in kinds if to in number] for own, (_, kinds) in enumerate(senses.values())
        ],
    }
    (TARGET / "nouns.json.xz").write_bytes(lzma.compress(json.dumps(graph, separators=(",", ":")).encode(), preset=9))
    (TARGET / "LICENSE").write_text("\n".join(licence) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
