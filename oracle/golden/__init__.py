"""Golden vectors: cases as files, for kernels in any language. docs/vectors.md has the format.

`selection` chooses the cases, `contents` turns one into tensors, and `writing` stores a set.
`manifest` opens one, for `verify`, `c_export` and the harness. `freezing` renews `core/`.
"""
