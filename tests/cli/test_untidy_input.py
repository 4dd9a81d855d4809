import shutil

import numpy as np
from PIL import Image

from hf_ood_prompt import IDLikeCLIP
from tests.tiny import assert_same_predictions


def test_an_untidy_folder_and_a_spreadsheet_train_the_same_model(run, clip, model, folders, tmp_path):
    data, rows = tmp_path / "my photos [1]", ["\ufeffFile ; LABEL", ";"]
    for index, file in enumerate(sorted(folders.train.glob("*/*.png"))):
        image, target = Image.open(file), data / file.parent.name / "2026 (день)" / f"{file.stem}.JPG"
        target.parent.mkdir(parents=True, exist_ok=True)
        if index % 3 == 0:
            exif = Image.Exif()
            exif[0x0112] = 6
            image.rotate(90, expand=True).save(target, "PNG", exif=exif)
        elif index % 3 == 1:
            image.convert("RGBA").save(target, "TIFF")
        else:
            target.symlink_to(file)
        rows.append(f" {target.relative_to(tmp_path)} ; {file.parent.name}")
    for junk in (".DS_Store", "red/Thumbs.db", "red/._0.JPG", "green/notes.txt"):
        (data / junk).write_text("junk")
    shutil.copytree(folders.unknown / "grey", data / ".thumbnails")
    (tmp_path / "labels.csv").write_bytes("\r\n".join(rows).encode())
    for name, source in (("folder", data), ("table", tmp_path / "labels.csv")):
        assert run("train", source, "--output", tmp_path / name, "--backbone", clip, "--shots", 4).status == 0
        trained = IDLikeCLIP.from_pretrained(tmp_path / name)
        assert_same_predictions(trained.predict(folders.test), model.predict(folders.test))


def test_every_container_gives_the_same_prediction(model, folders):
    file = folders.test / "red/0.png"
    expected = model.predict(str(file))
    for image in (file, Image.open(file), np.array(Image.open(file)), file.read_bytes(), [file]):
        assert model.predict(image) == expected
    assert model.predict([]) == []


def test_tiny_and_thin_photos_train_and_predict(run, backbone, tmp_path):
    sizes = [(1, 1), (3, 2), (1, 5000), (40000, 3)]
    for colour in ("red", "blue"):
        (tmp_path / "data" / colour).mkdir(parents=True)
        for size in sizes:
            Image.new("RGB", size, colour).save(tmp_path / "data" / colour / f"{size}.png")
    assert run("train", tmp_path / "data", "--output", tmp_path / "out", "--backbone", backbone).status == 0
    predictions = IDLikeCLIP.from_pretrained(tmp_path / "out").predict(tmp_path / "data")
    assert [prediction.label for prediction in predictions] == ["blue"] * 4 + ["red"] * 4
