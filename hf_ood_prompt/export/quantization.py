"""The towers' matrix products in int8, with no photos to calibrate on.

    x W = (x R)(R' W)        R: orthogonal, made of Hadamard blocks

A few channels of a vision transformer are far larger than the rest, and would take all 8 bits. R spreads each over its
block. Then every token of x R gets a scale of its own as the model runs, and every column of R' W one now. So an
image's result does not depend on the others in its batch.

A product is written as a MatMul of two DequantizeLinear. That is standard ONNX, and the one form that both ONNX Runtime
and OpenVINO turn into a product of integers.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from scipy.linalg import hadamard

# Larger blocks were hardly more accurate, and cost time in float32.
BLOCK = 32
LEVELS = 127
# x86 CPUs without VNNI add pairs of products in 16 bits, which larger weights would overflow.
WEIGHT_LEVELS = 64


@cache
def _rotation(size: int) -> np.ndarray:
    """Random signs keep what all channels share from gathering in one."""
    return (hadamard(size) * np.random.default_rng(0).choice([-1, 1], (size, 1)) / math.sqrt(size)).astype(np.float32)


def quantize_towers(model: ir.Model) -> None:
    """In place. The towers multiply rows of tokens by weights; the head, whose rows are images, stays in float."""
    graph, inputs = model.graph, {}
    constants = ir.tape.Tape(graph)

    def constant(array: Any) -> ir.Value:
        return constants.initializer(ir.tensor(np.asarray(array)), f"int8_{len(constants.initializers)}")

    step, zero = constant(np.float32(1 / LEVELS)), constant(np.uint8(128))
    for node in [node for node in graph if node.op_type == "MatMul"]:
        tokens, weights = node.inputs
        assert tokens is not None and weights is not None
        if weights.const_value is None or len(weights.const_value.shape) != 2 or len(tokens.shape or ()) != 3:
            continue
        matrix, tape = weights.const_value.numpy(), ir.tape.Tape()
        rotation = _rotation(math.gcd(len(matrix), BLOCK))
        if tokens not in inputs:  # Queries, keys and values share theirs.
            blocks = tape.op("Reshape", [tokens, constant([-1, len(rotation)])])
            turned = tape.op("Reshape", [tape.op("MatMul", [blocks, constant(rotation)]), tape.op("Shape", [tokens])])
            largest = tape.op("ReduceMax", [tape.op("Abs", [turned]), constant([-1])])
            scales = tape.op("Max", [largest, constant(np.float32(1e-12))])
            levels = tape.op("QuantizeLinear", [tape.op("Div", [turned, scales]), step, zero])
            inputs[tokens] = tape.op("DequantizeLinear", [levels, step, zero]), scales
        rounded, scales = inputs[tokens]
        matrix = (rotation.T @ matrix.reshape(-1, len(rotation), matrix.shape[1])).reshape(matrix.shape)
        steps = np.abs(matrix).max(0).clip(min=1e-12) / WEIGHT_LEVELS
        integers = constant(np.rint(matrix / steps).astype(np.int8))
        columns = tape.op("DequantizeLinear", [integers, constant(steps)], {"axis": 1})
        product = tape.op("Mul", [tape.op("MatMul", [rounded, columns]), scales])
        ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, [product])
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
