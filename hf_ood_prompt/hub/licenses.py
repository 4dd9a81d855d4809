"""The licence ids that the Hub takes in a model card: https://huggingface.co/docs/hub/repositories-licenses"""

import re

from ..errors import InputError, did_you_mean

_IDS = """
afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5 cc-by-3.0
cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0
cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0
creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research intel-research isc lgpl
lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by
ofl-1.1 openmdw-1.0 openrail openrail++ osl-3.0 other pddl postgresql unknown unlicense wtfpl zlib
"""
LICENSES = _IDS.split()


def check_license(name: str | None) -> None:
    if name and name not in LICENSES:
        # Spelt as the ids are. Otherwise "MIT License" is closest to "unlicense", and "GPLv3" to "gpl".
        plain = re.sub(r"[ _-]*(?:v|version )?(\d)$", r"-\1.0", re.sub(r"[ -]licen[cs]e|\.0$", "", name.lower()))
        hint = did_you_mean({"cc0": "cc0-1.0"}.get(name.lower(), plain), LICENSES)
        raise InputError(
            f"{name!r} is not on the Hub's list of licences.{hint} Give an id such as mit, apache-2.0 or cc-by-4.0, "
            "or 'other' for a licence that the list lacks."
        )
