"""Estimating the population of any people, with the items held at a calibration's values."""
