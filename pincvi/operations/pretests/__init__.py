"""Pretest items, which are calibrated beside an operational form and count for nobody."""
