"""What users of PEFT, transformers and pickle do without thinking."""

import json
import pickle
import shutil

import pytest
import transformers
from peft import get_peft_model

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, InputError, OODPromptWarning
from tests import tiny


@pytest.mark.slow
@pytest.mark.parametrize("task", ["FEATURE_EXTRACTION", "SEQ_CLS", "CAUSAL_LM"])
def test_a_task_type_has_no_effect(clip, model, photos, folders, tmp_path, task):
    assert tiny.train(clip, photos, tmp_path, {"task_type": task}).predict(folders.test) == model.predict(folders.test)
    wrapped = get_peft_model(
        transformers.CLIPModel.from_pretrained(clip), IDLikeConfig(class_names=["a"], task_type=task)
    )
    assert IDLikeCLIP.from_peft(wrapped).class_names == ["a"]


def test_pefts_arguments_to_save_pretrained(model, saved, tmp_path):
    model.load_adapter(saved, "other")
    model.save_pretrained(tmp_path / "none", is_main_process=False)
    options = {"save_embedding_layers": False, "state_dict": model.state_dict(), "save_function": print}
    model.save_pretrained(tmp_path / "both", selected_adapters=["default", "other"], **options)
    assert sorted(str(file.parent.relative_to(tmp_path)) for file in tmp_path.rglob("*.json")) == ["both", "both/other"]
    assert IDLikeCLIP.from_pretrained(tmp_path / "both/other").threshold == model.threshold
    assert model.active_adapter == "default" and not any(each.requires_grad for each in model.parameters())
    with pytest.raises(InputError, match="other learned tokens"):
        model.save_pretrained(tmp_path, state_dict={name: each + 1 for name, each in model.state_dict().items()})


def test_a_used_model_can_be_pickled(model, folders):
    expected = model.predict(folders.test)
    tiny.assert_same_predictions(pickle.loads(pickle.dumps(model)).predict(folders.test), expected)


def test_a_float16_backbone_where_bfloat16_is_the_default(clip, photos, folders, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_OOD_PROMPT_DTYPE", "bfloat16")
    model = tiny.train(transformers.CLIPModel.from_pretrained(clip, dtype="float16"), photos, tmp_path)
    assert model.evaluate(folders.test).accuracy == 1


def test_names_that_the_text_encoder_cannot_read(backbone):
    with pytest.warns(OODPromptWarning, match="cannot read '猫', '犬':"):
        model = IDLikeCLIP.from_backbone(backbone, IDLikeConfig(class_names=["猫", "犬", "fox"]))
    with pytest.warns(OODPromptWarning, match="cannot read '鳥':"):
        model.update(classes=["鳥"])


def test_a_huge_name_in_a_saved_config_is_refused(saved, tmp_path):
    file = shutil.copytree(saved, tmp_path / "model") / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"class_names": ["a", "b", "c" * 10**7]}))
    with pytest.raises(InputError, match=r"^.{,99}10,000,000 characters"):
        IDLikeCLIP.from_pretrained(file.parent)
