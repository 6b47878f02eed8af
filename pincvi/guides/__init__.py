"""Variational families: the amortized encoder and the Gaussian over global parameters."""
