"""Launched by test_distributed.py: runs the command line, and notes how much of the work this process did."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

from hf_ood_prompt.backbones.clip import CLIPBackbone
from hf_ood_prompt.cli import main

work = Counter()


def count(method):
    original = getattr(CLIPBackbone, method)

    def counted(self, rows, *rest):
        work[method] += len(rows)
        return original(self, rows, *rest)

    setattr(CLIPBackbone, method, counted)


count("pixel_features")
count("_encode")
try:
    main(sys.argv[2:])
finally:
    Path(sys.argv[1], f"work-{os.environ['RANK']}.json").write_text(json.dumps(work))
