"""Every public name documents each of its arguments, under a real type."""

import inspect
import re

import pytest

import hf_ood_prompt
from hf_ood_prompt import metrics

PASSED_ON = {"load_metric", "SegmenterConfig.with_novel"}
# A method that overrides one of these takes its arguments.
AS_INHERITED = {"Trainer", "PeftModel", "PeftConfig", "TrainingArguments"}


def public_callables():
    for name, value in [
        (name, getattr(module, name)) for module in (hf_ood_prompt, metrics) for name in module.__all__
    ]:
        if inspect.isfunction(value):
            yield name, value
            continue
        assert value.__dict__.get("__doc__") and not value.__doc__.startswith(f"{name}("), name
        foreign = [base for base in value.__mro__ if base.__name__ in AS_INHERITED]
        for own, member in inspect.getmembers(value, inspect.isroutine):
            overrides = own not in ("from_pretrained", "forward") and any(hasattr(base, own) for base in foreign)
            if (
                getattr(member, "__module__", None)
                and member.__module__.startswith("hf_ood_prompt")
                and own[0] != "_"
                and not overrides
            ):
                yield f"{name}.{own}", member


@pytest.mark.parametrize(("name", "function"), [pytest.param(*each, id=each[0]) for each in public_callables()])
def test_arguments_are_documented_and_typed(name, function):
    text = inspect.getdoc(function) or ""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    assert text
    if "NoReturn" not in str(function.__annotations__.get("return")):
        assert [each.name for each in parameters if not re.search(rf"(?m)^ +\**{each.name}: ", text)] == []
        if name not in PASSED_ON:
            assert [each.name for each in parameters if str(each.annotation) in ("Any", "typing.Any")] == []
