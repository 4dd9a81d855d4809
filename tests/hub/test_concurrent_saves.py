import shutil

import pytest

from hf_ood_prompt import InputError, load_model
from tests.faults import CONTEXT, start


def test_a_model_that_changed_since_it_was_read_is_not_overwritten(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    first, second = load_model(folder), load_model(folder)
    for value in (1, 2):
        first.set_threshold(value)
        first.save_pretrained(folder)
    with pytest.raises(InputError, match="has changed since"):
        second.save_pretrained(tmp_path / "model/../model")
    second.save_pretrained(tmp_path / "elsewhere")
    second.load_adapter(folder, "default")
    second.save_pretrained(folder)
    assert load_model(folder).threshold == 2


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [True, False])
def test_updates_at_once_lose_nothing_silently(saved, folders, tmp_path, in_place):
    folder, children = shutil.copytree(saved, tmp_path / "model"), {}
    output = [folder, "--overwrite"] if in_place else [folder := tmp_path / "new"]
    for name in ("ant", "bee", "cow"):
        (tmp_path / name).write_text(name)
        command = ["update", tmp_path / "model", "--classes", tmp_path / name, "--output", *output]
        children[name] = start(tmp_path / f"{name}.log", command)
    for child in children.values():
        child.join()
    succeeded = {name for name, child in children.items() if child.exitcode == 0}
    assert succeeded and set(load_model(folder).class_names[3:]) == succeeded
    for name in children.keys() - succeeded:
        assert ("has changed since" if in_place else "--overwrite") in (tmp_path / f"{name}.log").read_text()


def save_again_and_again(folder, started, stop):
    model = load_model(folder)
    for value in range(1000):
        model.set_threshold(value)
        model.save_pretrained(folder)
        started.set()
        if stop.wait(0.03):
            break


def test_loading_while_another_process_saves(saved, tmp_path):
    folder, started, stop = shutil.copytree(saved, tmp_path / "model"), CONTEXT.Event(), CONTEXT.Event()
    child = CONTEXT.Process(target=save_again_and_again, args=(folder, started, stop))
    child.start()
    try:
        assert started.wait(120)
        thresholds = [load_model(folder).threshold for _ in range(15)]
    finally:
        stop.set()
        child.join()
    assert thresholds == sorted(thresholds) and child.exitcode == 0
