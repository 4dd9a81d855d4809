"""A read-only demo as a Hub Space. Set the Space's variable MODEL to the id of a pushed model."""

import os

from hf_ood_prompt.cli import main

main(["app", os.environ["MODEL"], "--read-only", "--host", "0.0.0.0", "--port", os.environ.get("PORT", "7860")])
