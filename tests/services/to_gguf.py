"""Turns SmolLM2 or a MiniLM from Hugging Face into a file for llama.cpp: to_gguf.py REPOSITORY OUT

llama.cpp's own converter needs PyTorch, and conda-forge's build leaves it out.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


class Checkpoint:
    def __init__(self, repository: str) -> None:
        self.repository = repository
        self.config = self.read("config.json")
        self.tokenizer = self.read("tokenizer.json")

    def fetch(self, name: str) -> Path:
        return Path(hf_hub_download(self.repository, name))

    def read(self, name: str) -> Any:
        return json.loads(self.fetch(name).read_bytes())

    def tensors(self) -> Iterator[tuple[str, Any]]:
        """Those that hold weights, as 32-bit floats."""
        file = memoryview(self.fetch("model.safetensors").read_bytes())
        start = 8 + int.from_bytes(file[:8], "little")
        data = file[start:]
        for name, entry in json.loads(bytes(file[8:start])).items():
            if entry.get("dtype") not in ("F32", "BF16"):
                continue
            raw = data[slice(*entry["data_offsets"])]
            if entry["dtype"] == "BF16":
                raw = (np.frombuffer(raw, np.uint16).astype(np.uint32) << 16).data
            yield name, np.frombuffer(raw, np.float32).reshape(entry["shape"])

    def vocabulary(self) -> tuple[list[str], list[int]]:
        """The tokens in the order of their ids, and the type of each."""
        ids = self.tokenizer["model"]["vocab"]
        special = {
            added["content"]
            for added in self.tokenizer["added_tokens"]
            if added["special"]
        }
        tokens = sorted(ids, key=ids.get)
        kind = gguf.TokenType
        return tokens, [kind.CONTROL if it in special else kind.NORMAL for it in tokens]


def describe_smollm(out: Any, checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])

    tokens, types = checkpoint.vocabulary()
    merges = checkpoint.tokenizer["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(types)
    out.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(checkpoint.read("tokenizer_config.json")["chat_template"])


def describe_bert(out: Any, checkpoint: Checkpoint) -> None:
    out.add_layer_norm_eps(checkpoint.config["layer_norm_eps"])
    out.add_causal_attention(False)
    out.add_pooling_type(gguf.PoolingType.MEAN)

    def respelled(token: str, kind: int) -> str:
        """WordPiece marks a word's later pieces, and llama.cpp its first."""
        if kind == gguf.TokenType.CONTROL:
            return token
        return token[2:] if token.startswith("##") else f"\u2581{token}"

    tokens, types = checkpoint.vocabulary()
    out.add_tokenizer_model("bert")
    out.add_token_list(list(map(respelled, tokens, types)))
    out.add_token_types(types)
    out.add_token_type_count(checkpoint.config["type_vocab_size"])


def interleaved(weight: Any, heads: int) -> Any:
    """llama.cpp rotates neighbouring rows together, and Hugging Face a head's two halves."""
    halves = weight.reshape(heads, 2, -1, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def convert(checkpoint: Checkpoint, path: str) -> None:
    config = checkpoint.config
    architecture, describe = {
        "llama": (gguf.MODEL_ARCH.LLAMA, describe_smollm),
        "bert": (gguf.MODEL_ARCH.BERT, describe_bert),
    }[config["model_type"]]
    out = gguf.GGUFWriter(path, config["model_type"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    describe(out, checkpoint)

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for name, weight in checkpoint.tensors():
        if name.startswith("pooler."):
            continue
        if ".q_proj." in name:
            weight = interleaved(weight, config["num_attention_heads"])
        if ".k_proj." in name:
            weight = interleaved(weight, config["num_key_value_heads"])
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if weight.ndim == 1 or renamed.startswith(("position_embd", "token_types")):
            out.add_tensor(renamed, weight)
        else:
            quantized = gguf.quants.quantize(weight, eight_bits)
            out.add_tensor(renamed, quantized, raw_dtype=eight_bits)

    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    convert(Checkpoint(sys.argv[1]), sys.argv[2])
