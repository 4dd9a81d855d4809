import pytest
import torch

from hf_ood_prompt import LongTailDetector
from tests.marks import exhaustive
from tests.test_distributed import launch_two


@pytest.mark.slow
@pytest.mark.parametrize("flags", [exhaustive([]), ["--no-tail-loss"]], ids=["every weight", "unused prototypes"])
def test_two_processes_give_the_result_of_one(run, clip, data, tmp_path, flags):
    train = ["longtail", "train", data / "train", "--backbone", clip, "--epochs", 4, *flags, "--output"]
    two = launch_two(tmp_path, *train, tmp_path / "two")
    assert two.returncode == 0, two.stderr
    assert run(*train, tmp_path / "one").status == 0
    first, second = (LongTailDetector.from_pretrained(tmp_path / name) for name in ("one", "two"))
    torch.testing.assert_close(second.state_dict(), first.state_dict(), atol=1e-4, rtol=0)
    assert second.threshold == pytest.approx(first.threshold, abs=1e-3)
