"""Whether a model fits, and whether its classes can be trusted."""
