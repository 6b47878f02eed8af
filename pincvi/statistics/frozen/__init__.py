"""Calibrating single items while every other parameter stays frozen. docs/inference.md describes it."""
