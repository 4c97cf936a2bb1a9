"""Optimisers: Python drivers round small numba kernels, which are imported on first use."""
