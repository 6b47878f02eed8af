"""Checks of a fit against data: validation by NUTS, model comparison, and the quality of the guide."""
