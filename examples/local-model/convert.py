"""Download a Llama-shaped model of the SmolLM2 family, and write it as 8-bit GGUF for llama.cpp."""

import argparse
import json
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the weights' type, bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0


def convert(source: Path, target: Path) -> None:
    config = read_json(source / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, source)
    add_weights(writer, config, source / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict, source: Path) -> None:
    tokenizer = read_json(source / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template opens with it
    writer.add_chat_template(read_json(source / "tokenizer_config.json")["chat_template"])


def add_weights(writer: gguf.GGUFWriter, config: dict, file: Path) -> None:
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(file, "numpy") as tensors:
        for name in tensors.offset_keys():
            weights = tensors.get_tensor(name).astype(np.float32)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                weights = pair_rotary_rows(weights, head_size)
            gguf_name = gguf_names.get_name(name, try_suffixes=[".weight"])
            if weights.ndim == 1:  # llama.cpp takes norms at full precision only
                writer.add_tensor(gguf_name, weights)
            else:
                writer.add_tensor(gguf_name, gguf.quantize(weights, EIGHT_BIT), raw_dtype=EIGHT_BIT)


def pair_rotary_rows(weights: np.ndarray, head_size: int) -> np.ndarray:
    """Transformers rotates a row with the one half a head further on; llama.cpp, with its neighbour."""
    within_head = [row for first in range(head_size // 2) for row in (first, first + head_size // 2)]
    return weights[[start + row for start in range(0, len(weights), head_size) for row in within_head]]


def read_json(file: Path) -> dict:
    return json.loads(file.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("revision")
    parser.add_argument("target", type=Path)
    asked = parser.parse_args()
    # Only a finished file gets the target's name, and the download is not kept.
    with tempfile.TemporaryDirectory(dir=asked.target.parent) as scratch:
        source = snapshot_download(
            asked.repository, revision=asked.revision, allow_patterns=FILES, cache_dir=scratch
        )
        unfinished = Path(scratch) / "model.gguf"
        convert(Path(source), unfinished)
        unfinished.replace(asked.target)


if __name__ == "__main__":
    main()
