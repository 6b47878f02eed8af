"""Statistics of a finished calibration, as expectations over people's weighted nodes."""
