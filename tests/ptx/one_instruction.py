"""Runs one PTX instruction on lists of bit patterns: in the executor, or on a card."""

import numpy as np

from ropespec.conformance.backends import ptx

KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry test(.param .u64 table) {{
  .reg .b64 row, step;
  .reg .b32 block, size, thread;
  {registers}
  ld.param.u64 row, [table];
  mov.u32 block, %ctaid.x;
  mov.u32 size, %ntid.x;
  mov.u32 thread, %tid.x;
  mad.lo.u32 block, block, size, thread;
  mul.wide.u32 step, block, {pitch};
  add.u64 row, row, step;
  {loads}
  {body};
  {store}
  ret;
}}
"""
BLOCK = 64


def run(body, widths, rows, device="cpu"):
    """`body` computes d from a, b and c. `widths` has their bits, d's first; 1 is a predicate."""
    names = "dabc"[: len(widths)]
    registers, loads = [".reg .b32 flag;"], []
    for place, (name, bits) in enumerate(zip(names, widths, strict=True)):
        at = f"[row+{8 * place}]"
        registers.append(f".reg .{'pred' if bits == 1 else f'b{bits}'} {name};")
        predicate = f"ld.b32 flag, {at}; setp.ne.u32 {name}, flag, 0;"
        loads.append(predicate if bits == 1 else f"ld.b{bits} {name}, {at};")
    store = f"st.b{widths[0]} [row], d;"
    store = "selp.u32 flag, 1, 0, d; st.b32 [row], flag;" if widths[0] == 1 else store
    parts = {"registers": "\n".join(registers), "loads": "\n".join(loads[1:]), "store": store}
    text = KERNEL.format(body=body, pitch=8 * len(widths), **parts)
    table = np.zeros((len(rows) + -len(rows) % BLOCK, len(widths)), np.uint64)
    table[: len(rows), 1:] = np.array(rows, np.uint64).reshape(len(rows), -1)
    (_emulated if device == "cpu" else _on_a_card)(text, table)
    return table[: len(rows), 0].tolist()


def _emulated(text, table):
    geometry, address = ptx.Geometry.of((len(table) // BLOCK,), (BLOCK,), 0, 0), table.ctypes.data
    buffer = ptx.TensorView.dense("the table", address, table.nbytes)
    parameters = [address.to_bytes(8, "little")]
    assert ptx.execute(ptx.PtxModule(text), "test", geometry, parameters, [buffer]) == []


def _on_a_card(text, table):
    import cupy

    module, there = cupy.cuda.Module(), cupy.asarray(table)
    module.load(text.encode())
    module.get_function("test")((len(table) // BLOCK,), (BLOCK,), (there,))
    table[...] = there.get()
