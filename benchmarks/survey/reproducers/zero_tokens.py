"""Llama's code takes a call with no tokens. These two do not."""

import torch
from transformers.models.llama import modeling_llama as llama
from transformers.models.pe_audio import modeling_pe_audio as pe_audio
from transformers.models.phimoe import modeling_phimoe as phimoe

x, table, positions = torch.zeros(1, 2, 0, 8), torch.zeros(1, 0, 8), torch.zeros(1, 0).long()
llama.apply_rotary_pos_emb(x, x, table, table)
llama.LlamaRotaryEmbedding(llama.LlamaConfig())(x, positions)
for call in (
    lambda: pe_audio.apply_rotary_pos_emb(x, x, table, table),
    lambda: phimoe.PhimoeRotaryEmbedding(phimoe.PhimoeConfig())(x, positions),
):
    try:
        call()
    except RuntimeError as error:
        print(error)
    else:
        raise AssertionError("it returned")
