"""The terminal gets a few named stages and the summary. The rest is for --verbose."""

import subprocess
import sys

import pytest


@pytest.fixture
def train(siglip, folders, tmp_path):
    return ["train", folders.train, "--output", tmp_path, "--backbone", siglip, "--shots", 4, "--words", 40]


@pytest.mark.slow
def test_training_is_quiet(train, empty_cache):
    """In a process of its own, since libraries say some things only once."""
    line = [sys.executable, "-m", "hf_ood_prompt.cli", *map(str, train)]
    said = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    assert not any(noise in said for noise in ("{'", "token_id", "Loading weights")), said
    stages = {line.partition(":")[0] for line in said.splitlines() if "%|" in line}
    assert len(stages) <= 5 and "Saved the model" in said


def test_verbose_shows_the_trainers_log(train, run):
    assert "'loss'" in run(*train, "--steps", 1, "--verbose").err
