"""Turns a JAX program for one run into SIMD across runs. It knows nothing of bandits."""
