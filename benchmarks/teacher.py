"""A teacher's subwords a second, beside ONNX Runtime and OpenVINO on the same batches. Run nothing else meanwhile.

It needs `pip install onnx onnxruntime openvino`. Both peers run the model as ONNX Runtime quantises it to int8.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from threading import local
from typing import Any

import numpy as np
import torch
from common import print_machine, print_table, read_lines

from nlp_pretrain.huggingface.loading import LoadedModel, load_model, suppress_warnings
from nlp_pretrain.huggingface.precision import agreement
from nlp_pretrain.huggingface.transformer import Transformer
from nlp_pretrain.utils.processes import available_cpus

INPUTS = ["input_ids", "attention_mask"]


class LastStates(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class Peer:
    """Stands in for a Transformers model."""

    def __init__(self, run: Callable[[dict[str, Any]], Any], config: Any) -> None:
        self._run = run
        self.config = config

    def set_attn_implementation(self, name: str) -> None:
        """The exported graph has its own."""

    def __call__(self, **inputs: torch.Tensor) -> list[torch.Tensor]:
        return [torch.from_numpy(self._run({name: each.numpy() for name, each in inputs.items()})[0])]


def export_int8(loaded: LoadedModel, path: Path) -> Path:
    from onnxruntime.quantization import quantize_dynamic

    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 8:] = 0
    axes = {name: {0: "texts", 1: "subwords"} for name in INPUTS}
    with suppress_warnings():
        model = LastStates(loaded.model).eval()
        torch.onnx.export(model, (mask * 100, mask), path, input_names=INPUTS, dynamic_axes=axes, dynamo=False)
    quantized = path.with_suffix(".int8.onnx")
    quantize_dynamic(path, quantized, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    return quantized


def onnx_runtime(path: Path) -> Callable[[dict[str, Any]], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # As for our own model, each thread runs a batch of its own.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)


def openvino(path: Path) -> Callable[[dict[str, Any]], Any]:
    from openvino import Core

    model = Core().compile_model(path, "CPU", {"NUM_STREAMS": available_cpus()})
    thread = local()

    def run(inputs: dict[str, Any]) -> Any:
        if not hasattr(thread, "request"):
            thread.request = model.create_infer_request()
        return thread.request.infer(inputs)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSON lines")
    parser.add_argument("model")
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--texts", type=int, default=250)
    arguments = parser.parse_args()
    print_machine()
    loaded = load_model(arguments.model, arguments.layers)
    lines = read_lines(arguments.corpus)
    sample = [json.loads(line)["text"] for line in lines[:: len(lines) // arguments.texts]]
    texts = [np.array(ids) for ids in loaded.tokenizer(sample, add_special_tokens=False, verbose=False)["input_ids"]]
    rows = []
    outputs = []

    def measure(name: str, transformer: Transformer, started_at: float) -> None:
        transformer.states(texts[:10])
        ready_at = time.perf_counter()
        outputs.append(torch.from_numpy(np.concatenate(transformer.states(texts))))
        rate = len(outputs[-1]) / (time.perf_counter() - ready_at)
        rows.append([name, f"{rate:,.0f}", f"{ready_at - started_at:.0f}", f"{agreement(outputs[-1], outputs[0]):.3f}"])
        print(*rows[-1], file=sys.stderr, flush=True)
        transformer.close()

    for precision in ("fp32", "bf16", "int8"):
        started_at = time.perf_counter()
        transformer = Transformer(loaded, precision, -1, available_cpus())
        transformer.calibrate(np.concatenate(texts))
        measure(f"ours, {precision}", transformer, started_at)
    with tempfile.TemporaryDirectory() as scratch:
        started_at = time.perf_counter()
        path = export_int8(loaded, Path(scratch) / "model.onnx")
        export_seconds = time.perf_counter() - started_at
        for name, start in {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino}.items():
            started_at = time.perf_counter() - export_seconds
            peer = replace(loaded, model=Peer(start(path), loaded.model.config))
            measure(f"{name}, int8", Transformer(peer, "int8", -1, available_cpus()), started_at)
    print_table(["", "subwords a second", "seconds to prepare", "cosine with fp32"], rows)


if __name__ == "__main__":
    main()
