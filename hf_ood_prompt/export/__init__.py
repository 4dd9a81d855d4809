"""Writing a detector as one ONNX model. runtime.py opens it."""
