"""Triton's kernels on the host: its IR is translated to C, compiled, and launched as an op."""
