"""Images at http(s) addresses. One is fetched only where the user gave it, and never from a data file."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

MAX_BYTES = 64_000_000
SECONDS = 30.0


def is_url(value: Any) -> bool:
    return isinstance(value, str) and value[:8].lower().startswith(("http://", "https://"))


@dataclass
class Url:
    """An address that may be fetched."""

    address: str
    seconds: float = SECONDS

    def __str__(self) -> str:
        return self.address

    @cached_property
    def content(self) -> bytes:
        from urllib.parse import quote
        from urllib.request import Request, urlopen

        request = Request(quote(self.address, safe="%/:?#[]@!$&'()*+,;="), headers={"User-Agent": "hf_ood_prompt"})
        deadline, body = time.monotonic() + self.seconds, bytearray()
        with urlopen(request, timeout=self.seconds) as reply:
            while piece := reply.read1(1 << 20):
                body += piece
                if max(len(body), int(reply.headers.get("Content-Length", 0))) > MAX_BYTES:
                    raise ValueError(f"it is over the limit of {MAX_BYTES // 10**6} MB for a download")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the download timed out after {self.seconds:g} s")
        return bytes(body)
