"""Joins the PTX executor to the proofs of CUDA kernels.

The executor runs each launch as it always does, on zeros, and checks its accesses. A shadow goes
beside it, which knows what each byte is for all inputs. If no branch and no address depends on the
data, that one run is every run. `meanings` says what an instruction makes of such bytes, `steps`
keeps the registers' shadow and `memory` that of memory, and `emulation` puts them in place.
"""
