"""CUDA: every element as an exact polynomial in the inputs, through the real launcher.

The kernel is really called, on zeros, at fixed shapes. Beside each byte that depends on an input
goes what it is for all inputs. `words` says what a byte may stand for, `device` holds the tensors,
and `tracing` follows torch's operations. Launches are followed by a `CudaHost`, which has the
executor.
"""
