"""A command of the package that listens on a port, in a process of its own."""

import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def listening(*arguments):
    command = [sys.executable, "-m", "hf_ood_prompt.cli", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (url := re.search(r"http://(127.0.0.1|\[::1\]):\d+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield process, url[0]
        finally:
            process.kill()
