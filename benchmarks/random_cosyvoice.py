"""A CosyVoice 2 model folder with random weights, for tests and timing. It has the real layout and says nothing."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

SPEECH_TOKENS = 6561
TINY = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
REAL = {
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
}


def _write_speech_tokenizer(path: Path, hears_gain: bool) -> None:
    "A random projection of every four mel frames. With weights that sum to zero, it is deaf to gain."
    weights = np.random.default_rng(0).normal(size=(256, 128, 4)).astype(np.float32)
    weights -= 0 if hears_gain else weights.mean((1, 2), keepdims=True)
    nodes = [
        helper.make_node("Conv", ["feats", "weights"], ["scores"], strides=[4], pads=[0, 3]),
        helper.make_node("ArgMax", ["scores"], ["indices"], axis=1, keepdims=0),
    ]
    inputs = [
        helper.make_tensor_value_info("feats", onnx.TensorProto.FLOAT, [1, 128, "frames"]),
        helper.make_tensor_value_info("feats_length", onnx.TensorProto.INT32, [1]),
    ]
    output = helper.make_tensor_value_info("indices", onnx.TensorProto.INT64, [1, "tokens"])
    graph = helper.make_graph(nodes, "tokenizer", inputs, [output], [numpy_helper.from_array(weights, "weights")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def random_cosyvoice(folder: Path, shape: dict[str, int] = TINY, hears_gain: bool = True) -> Path:
    "Write the folder. Its text tokens are bytes, and its flow model and vocoder are empty files."
    torch.manual_seed(0)
    qwen = Qwen2ForCausalLM(Qwen2Config(num_key_value_heads=2, tie_word_embeddings=True, **shape))
    qwen.save_pretrained(folder / "CosyVoice-BlankEN")
    vocabulary = {byte: index for index, byte in enumerate(sorted(ByteLevel.alphabet()))}
    Qwen2Tokenizer(vocabulary, []).save_pretrained(folder / "CosyVoice-BlankEN")
    width, classes = shape["hidden_size"], SPEECH_TOKENS + 3
    weights = {f"llm.model.{name}": weight for name, weight in qwen.state_dict().items()}
    for name, size in {"llm_embedding": 2, "speech_embedding": classes, "llm_decoder": classes}.items():
        weights[f"{name}.weight"] = 0.05 * torch.randn(size, width)
    torch.save(weights | {"llm_decoder.bias": 0.05 * torch.randn(classes)}, folder / "llm.pt")
    _write_speech_tokenizer(folder / "speech_tokenizer_v2.onnx", hears_gain)
    for name in ("cosyvoice2.yaml", "flow.pt", "hift.pt", "campplus.onnx"):
        (folder / name).touch()
    return folder
