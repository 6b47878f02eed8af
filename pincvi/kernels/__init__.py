"""Fused kernels. Each is written once, in `language`, and compiled by Numba for a CPU or by Triton for a GPU."""
