"""The algorithms that the stages of a fit run."""
