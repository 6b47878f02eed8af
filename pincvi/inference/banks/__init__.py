"""Calibration and scoring of item banks, whose cost follows the answers given and not the size of the bank."""
