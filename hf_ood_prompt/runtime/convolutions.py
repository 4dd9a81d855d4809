"""Integer products as 1x1 convolutions, for OpenVINO on x86 CPUs without VNNI.

There, its kernel for a product of integers is slower than that for floats, and the convolution's is twice as fast.
"""

from typing import Any

import numpy as np

from .libraries import import_openvino


def has_slow_products(core: Any) -> bool:
    """OpenVINO does not list the CPU's instructions, but it names the kernel that it chooses for a small product."""
    openvino = import_openvino()
    ops = openvino.opset13
    tokens = ops.parameter([1, 64, 64], np.float32)
    low, high = np.float32(-128 / 127), np.float32(1)
    rounded = ops.fake_quantize(tokens, low, high, low, high, 256)
    weights = _as_floats(ops.constant(np.eye(64, dtype=np.int8)), np.float32(0.5))
    product = ops.matmul(rounded, weights, False, False)
    compiled = core.compile_model(openvino.Model([product], [tokens]), "CPU", {"INFERENCE_NUM_THREADS": 1})
    layers = compiled.get_runtime_model().get_ops()
    return any(each.rt_info["primitiveType"].astype(str).startswith("jit_gemm") for each in layers)


def use_convolutions(model: Any) -> None:
    """In place, for the products that export/quantization.py wrote: [1, tokens, in] x (int8 [in, out] * steps)."""
    ops = import_openvino().opset13
    for node in model.get_ordered_ops():
        if not _is_integer_product(node):
            continue
        weights = node.input_value(1).get_node()
        integers = weights.input_value(0).get_node().input_value(0).get_node().data
        kernel = ops.constant(np.ascontiguousarray(integers.T)[:, :, None, None])
        steps = ops.reshape(weights.input_value(1), [-1, 1, 1, 1], False)
        image = ops.transpose(ops.unsqueeze(node.input_value(0), 2), [0, 3, 1, 2])
        convolved = ops.convolution(image, _as_floats(kernel, steps), [1, 1], [0, 0], [0, 0], [1, 1])
        node.output(0).replace(ops.squeeze(ops.transpose(convolved, [0, 2, 3, 1]), 2).output(0))
    model.validate_nodes_and_infer_types()


def _as_floats(integers: Any, steps: Any) -> Any:
    ops = import_openvino().opset13
    return ops.multiply(ops.convert(integers, np.float32), steps)


def _is_integer_product(node: Any) -> bool:
    for kind, operand in (("MatMul", 1), ("Multiply", 0), ("Convert", 0)):
        if node.get_type_name() != kind:
            return False
        node = node.input_value(operand).get_node()
    return node.get_type_name() == "Constant" and node.data.dtype == np.int8
