"""Item models: how mastery becomes a chance of a right answer, and the priors of its parameters."""
