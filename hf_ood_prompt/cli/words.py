from ..errors import InputError
from ..progress import say
from ..text import printable
from . import options


def words(
    model: options.Model,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
) -> None:
    """List the words that the model found for look-alikes. An image that fits one of them scores lower."""
    from ..auto import load_detector

    detector = load_detector(model, revision=revision, backbone=backbone, encoder=encoder, inference_only=True)
    if not hasattr(detector, "mined_words"):
        raise InputError("Only ID-like models have look-alike words.")
    for word in detector.mined_words:
        print(printable(word))
    say(f"{len(detector.mined_words)} words. To strike one out, give it to `update` or `train` as --veto WORD.")
