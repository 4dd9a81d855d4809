import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hf_ood_prompt import IDLikeCLIP
from tests import tiny


def launch_two(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    command = [*launcher, Path(__file__).with_name("two_processes.py"), *arguments]
    environment = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    del environment["ACCELERATE_USE_CPU"]
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [["--crops", 8, "--words", 10], ["--recipe", "paper", "--crops", 8, "--ood-prompts", 4]],
    ids=["default", "paper"],
)
def test_two_processes_share_the_work_and_give_the_result_of_one(run, clip, folders, tmp_path, empty_cache, recipe):
    train = ["train", folders.train, "--backbone", clip, "--shots", 3, "--steps", 10, *recipe]
    train += ["--eval-id", folders.test, "--eval-ood", f"other={folders.unknown}", "--output"]
    two = launch_two(tmp_path, *train, tmp_path / "two")
    assert two.returncode == 0, two.stderr
    assert run(*train, tmp_path / "one").out == two.stdout
    first, second = (IDLikeCLIP.from_pretrained(tmp_path / name) for name in ("one", "two"))
    torch.testing.assert_close(tiny.learned(first), tiny.learned(second), atol=1e-4, rtol=0)
    tiny.assert_same_predictions(second.predict(folders.test), first.predict(folders.test))
    assert len(list((tmp_path / "two").iterdir())) == 5

    # 9 shots of 9 views, 27 held-out photos and 21 + 10 to evaluate on. 7 prompts in 11 passes, and the zero-shot text.
    work = [json.loads((tmp_path / f"work-{rank}.json").read_text()) for rank in (0, 1)]
    assert [share["pixel_features"] for share in work] == [4 * 9 + 13 + 10 + 5, 5 * 9 + 14 + 11 + 5]
    words = [work[0]["_encode"] - (3 * 11 + 2 * 1 + 2), work[1]["_encode"] - (4 * 11 + 2 * 2 + 2)]
    # The paper's recipe encodes the fewest words of a search, to name what its OOD prompts learned.
    assert sum(words) == (10 if "--words" in recipe else 120)
    assert abs(words[0] - words[1]) <= max(4, sum(words) / 10)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_all_processes_skip_the_text_work_alike(run, clip, folders, tmp_path):
    train = ["train", folders.train, "--backbone", clip, "--shots", 4, "--output"]
    two = launch_two(tmp_path, *train, tmp_path / "two")
    assert two.returncode == 0 and two.stderr.count("no prompts are learned") == 1, two.stderr
    assert run(*train, tmp_path / "one").status == 0
    first, second = (IDLikeCLIP.from_pretrained(tmp_path / name) for name in ("one", "two"))
    tiny.assert_same_predictions(second.predict(folders.test), first.predict(folders.test))
