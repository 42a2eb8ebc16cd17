"""How a kernel is called. The oracle, the harness and the prover all read this one description.

A `Signature` is the parameters that a kernel takes, and they select its `Scope`. With sizes, a
dtype and `Strides` it becomes an `Invocation`, which says where every argument lies in memory.
"""
