"""Writing a detector as one ONNX model. The runtime package opens it."""
