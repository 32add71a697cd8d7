"""Running, exporting and shrinking ONNX graphs."""
