"""Builds an 8-bit ONNX graph from the weights of a BERT model that is published without one.

It needs the `convert` extra.
"""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import orjson
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from toolbridge.core.json import Json

_RUNTIME_OPS = "com.microsoft"
# Products of full 8-bit weights overflow on processors without VNNI.
_WEIGHT_RANGE = 63
_ROWS_AT_ONCE = 8192


def convert(weights: Path, config: Path, graph: Path) -> None:
    """Write `graph`, and its weights beside it."""
    settings = orjson.loads(config.read_bytes())
    if (settings.get("model_type"), settings.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError("it has no ONNX file, and only BERT models can be converted")
    with safe_open(weights, framework="numpy") as tensors:
        model = _Bert(tensors, settings).build()
    # Weights in a file of their own are mapped, not read, so unused rows of the vocabulary cost no memory.
    onnx.save_model(model, graph, save_as_external_data=True, location="weights.bin")


class _Bert:
    """A graph for unpadded texts: `input_ids` in, a vector for each token out."""

    def __init__(self, tensors: Any, settings: Json) -> None:
        self._tensors = tensors
        self._settings = settings
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self) -> onnx.ModelProto:
        state = self._embeddings("input_ids")
        for number in range(self._settings["num_hidden_layers"]):
            state = self._layer(state, f"encoder.layer.{number}")
        graph = helper.make_graph(
            self._nodes,
            "bert",
            [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "tokens"])],
            [helper.make_tensor_value_info(state, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_RUNTIME_OPS, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def _embeddings(self, ids: str) -> str:
        table = self._tensors.get_slice("embeddings.word_embeddings.weight")
        rows = table.get_shape()[0]
        parts = [
            _quantise(table[start : min(start + _ROWS_AT_ONCE, rows)], 127)
            for start in range(0, rows, _ROWS_AT_ONCE)
        ]
        levels, scales = (self._op("Gather", np.concatenate(part), ids) for part in zip(*parts, strict=True))
        words = self._op("Mul", self._op("Cast", levels, to=TensorProto.FLOAT), scales)
        places = self._weight("embeddings.position_embeddings.weight")
        places = places + self._weight("embeddings.token_type_embeddings.weight")[0]
        used = self._op("Slice", places, np.zeros(1, np.int64), self._op("Shape", ids, start=1))
        return self._add_and_normalise(words, used, "embeddings")

    def _layer(self, state: str, name: str) -> str:
        views = [self._linear(state, f"{name}.attention.self.{view}") for view in ("query", "key", "value")]
        heads = self._settings["num_attention_heads"]
        attended = self._op("MultiHeadAttention", *views, domain=_RUNTIME_OPS, num_heads=heads)
        attended = self._linear(attended, f"{name}.attention.output.dense")
        state = self._add_and_normalise(state, attended, f"{name}.attention.output")
        widened = self._op("Gelu", self._linear(state, f"{name}.intermediate.dense"))
        return self._add_and_normalise(state, self._linear(widened, f"{name}.output.dense"), f"{name}.output")

    def _linear(self, state: str, name: str) -> str:
        levels, scales = _quantise(self._weight(f"{name}.weight"), _WEIGHT_RANGE)
        bias = self._weight(f"{name}.bias")
        return self._op(
            "DynamicQuantizeMatMul", state, levels.T, scales.ravel(), "", bias, domain=_RUNTIME_OPS
        )

    def _add_and_normalise(self, first: str, second: str, name: str) -> str:
        scale, bias = (self._weight(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        epsilon = self._settings["layer_norm_eps"]
        return self._op("LayerNormalization", self._op("Add", first, second), scale, bias, epsilon=epsilon)

    def _weight(self, name: str) -> npt.NDArray[np.float32]:
        return np.asarray(self._tensors.get_tensor(name), dtype=np.float32)

    def _op(self, kind: str, *inputs: str | npt.NDArray[Any], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: npt.NDArray[Any]) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name


def _quantise(rows: npt.NDArray[Any], limit: int) -> tuple[npt.NDArray[np.int8], npt.NDArray[np.float32]]:
    """Whole numbers within `limit`, and the scale of each row."""
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True).astype(np.float32), 1e-12) / limit
    return np.round(rows / scales).astype(np.int8), scales
