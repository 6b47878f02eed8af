"""Calibration and scoring on tensors."""
