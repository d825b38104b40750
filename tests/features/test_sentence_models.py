"""Sentence models against sentence-transformers 6.4, which saved them and gave these values."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from fashion_its import InputError
from fashion_its.features import sentences
from fashion_its.storage.hub import hub_file

TEXT = ["Red wool coat, with a café au lait scarf #OOTD"]
PROMPT = {"prompts": {"query": "find: "}, "default_prompt_name": "query"}
# fmt: off
REFERENCES = [  # the pooling's config, the model's, and every 64th value of the unit vector
    ({"pooling_mode": "mean"}, {},
     [-0.04239, 0.0386, 0.01536, -0.01758, -0.03851, 0.03108]),
    ({"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": False}, {},
     [0.02077, 0.08095, 0.04824, 0.04142, 0.02464, 0.04699]),
    ({"pooling_mode": "weightedmean", "include_prompt": False}, PROMPT,
     [-0.02241, 0.03594, 0.03565, -0.04031, -0.04551, 0.03072]),
    ({"pooling_mode": ["lasttoken", "mean_sqrt_len_tokens"]}, {"truncate_dim": 500},
     [0.0002, -0.0146, -0.0058, -0.01528, 0.00736, 0.01236, -0.06163, 0.05612]),
]
# fmt: on


@pytest.fixture
def saved(minilm, tmp_path, monkeypatch):
    """Saves MiniLM with other modules. Its network is compiled once."""
    network = sentences._network(minilm)
    monkeypatch.setattr(sentences, "_network", lambda model: network)

    def save(pooling, whole=None, after=(), name="model"):
        folder = tmp_path / name
        for file in ("model.safetensors", "config.json", "tokenizer.json"):
            folder.mkdir(exist_ok=True)
            (folder / file).symlink_to(hub_file(minilm, file))
        kinds = enumerate(("Transformer", "Pooling", *after))
        files = {
            "modules.json": [{"path": f"{n}_{kind}", "type": f"st.{kind}"} for n, kind in kinds],
            "sentence_bert_config.json": {"transformer_task": "feature-extraction"},
            "tokenizer_config.json": {"model_max_length": 256},
            "config_sentence_transformers.json": whole or {},
            "1_Pooling/config.json": pooling,
        }
        for file, content in files.items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(json.dumps(content))
        return folder

    return save


def vector(model, text=TEXT, recipe=2):
    return sentences.sentence_vectors(text, str(model), recipe)[0]


@pytest.mark.parametrize(("pooling", "whole", "expected"), REFERENCES)
def test_poolings_and_prompts(saved, pooling, whole, expected):
    np.testing.assert_allclose(vector(saved(pooling, whole))[::64], expected, atol=3e-3)


def test_a_dense_layer_is_applied(saved, minilm):
    folder, rng = saved({}, after=("Normalize", "Dense")), np.random.default_rng(0)
    weight, bias = rng.standard_normal((5, 384), np.float32), rng.standard_normal(5, np.float32)
    (folder / "3_Dense").mkdir()
    (folder / "3_Dense/config.json").write_text('{"activation_function": "torch.nn.Tanh"}')
    save_file({"linear.weight": weight, "linear.bias": bias}, folder / "3_Dense/model.safetensors")
    expected = np.tanh(weight @ vector(minilm) + bias)
    np.testing.assert_allclose(vector(folder), expected / np.linalg.norm(expected), atol=1e-4)


def test_e5_gets_its_prefix_and_stored_models_keep_their_reading(saved, minilm):
    e5, by_max = saved({}, name="e5-small-v2"), saved({"pooling_mode_max_tokens": True})
    np.testing.assert_allclose(vector(e5), vector(minilm, [f"query: {TEXT[0]}"]), atol=1e-5)
    for model in (e5, by_max):
        np.testing.assert_allclose(vector(model, recipe=1), vector(minilm), atol=1e-5)


def test_a_module_that_cannot_be_run_is_refused(saved):
    with pytest.raises(InputError, match="made of Transformer, Pooling, LSTM"):
        vector(saved({}, after=["LSTM"]))
