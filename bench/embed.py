"""Makes the sentence embeddings for bench_compression.py: all-MiniLM-L6-v2 on lines of a text.

pip install onnxruntime 'tokenizers<1' huggingface_hub
python bench/embed.py ../shared/corpus/text/tinyshakespeare.txt embeddings.npy
"""

import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, LINES = "Xenova/all-MiniLM-L6-v2", 4096


def main(text, target):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    with open(text) as file:
        lines = list(dict.fromkeys(line.strip() for line in file if len(line) > 30))[:LINES]
    means = []
    for line in lines:
        ids = np.array([tokenizer.encode(line).ids], np.int64)
        ids = ids[ids > 0][None]  # without padding
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        means.append(model.run(None, feed)[0][0].mean(0))
    np.save(target, means / np.linalg.norm(means, axis=1, keepdims=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
