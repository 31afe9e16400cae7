"""Exported policies: the folder that `llmens.load` opens, and the ONNX file."""
