"""Draws the demo's photos, so that it downloads no data: white symbols on coloured signs, in a landscape.

python examples/demo_data.py FOLDER
"""

import random
import sys
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_image

KNOWN = {"airplane": "✈", "anchor": "⚓", "telephone": "☎", "wheelchair": "♿"}
UNKNOWN = {"cup": "☕", "envelope": "✉", "recycling": "♻", "scissors": "✂", "umbrella": "☂"}
COLOURS = ["#1450a0", "#b42020", "#147038", "#642890", "#c05a00", "#282828"]
FONT = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
SIZE = 224


def make_demo_data(folder: Path, seed: int = 0) -> None:
    """Write class folders of JPEGs under train/ and test/ (the known classes) and unknown/ (the others)."""
    rng = random.Random(seed)
    landscape = Image.fromarray(load_sample_image("china.jpg"))
    for split, symbols, count in [("train", KNOWN, 10), ("test", KNOWN, 8), ("unknown", UNKNOWN, 6)]:
        for name, symbol in symbols.items():
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                # Every class goes through the same colours, so that colour says nothing about the class.
                sign = draw_sign(symbol, COLOURS[index % len(COLOURS)], rng)
                place(sign, landscape, rng).save(folder / split / name / f"{index:02}.jpg", quality=92)


def draw_sign(symbol: str, colour: str, rng: random.Random) -> Image.Image:
    """A square, rounded or round sign on a clear ground. It is drawn large, so that shrinking smooths its edges."""
    sign = Image.new("RGBA", (400, 400))
    draw = ImageDraw.Draw(sign)
    draw.rounded_rectangle((0, 0, 399, 399), rng.choice([20, 80, 200]), fill=colour, outline="white", width=10)
    # Centre and scale by the ink: the symbols differ in size and sit at different heights on the line.
    glyph = Image.new("L", sign.size)
    ImageDraw.Draw(glyph).text((200, 200), symbol, fill=255, font=ImageFont.truetype(FONT, 280), anchor="mm")
    glyph = glyph.crop(glyph.getbbox())
    scale = 260 / max(glyph.size)
    glyph = glyph.resize((round(glyph.width * scale), round(glyph.height * scale)))
    sign.paste("white", (200 - glyph.width // 2, 200 - glyph.height // 2), glyph)
    return sign


def place(sign: Image.Image, landscape: Image.Image, rng: random.Random) -> Image.Image:
    """The sign, tilted, on a crop of the landscape. Enough is left uncovered for the mining to find outliers in."""
    side = rng.randint(SIZE, landscape.height)
    left, top = rng.randint(0, landscape.width - side), rng.randint(0, landscape.height - side)
    photo = landscape.resize((SIZE, SIZE), box=(left, top, left + side, top + side))
    width = rng.randint(100, 140)
    sign = sign.rotate(rng.uniform(-12, 12), Image.Resampling.BICUBIC, expand=True).resize((width, width))
    photo.paste(sign, (rng.randint(0, SIZE - width), rng.randint(0, SIZE - width)), sign)
    return photo


if __name__ == "__main__":
    make_demo_data(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
