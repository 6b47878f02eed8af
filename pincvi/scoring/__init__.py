"""Scorers, their building and distillation, and their form for ONNX."""
