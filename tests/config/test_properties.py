"""Every Rope survives its own config, and no config gives a traceback."""

import copy
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ropespec.spec.axes import AlternatingAxes, Axial, MRope
from ropespec.spec.config.model_types import table
from ropespec.spec.config.presets import presets
from ropespec.spec.config.reader import read_model
from ropespec.spec.config.reading import SPELLINGS
from ropespec.spec.rope import CONVENTIONS, Rope
from ropespec.spec.scalings import (
    SCALINGS,
    Dynamic,
    Linear,
    Llama3,
    LongRope,
    Ntk,
    Proportional,
    Yarn,
)
from ropespec.spec.validation import InputError
from ropespec.spec.xpos import XPos

seeded = settings(
    derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck)
)
factors, lengths = st.floats(0.5, 64), st.integers(2, 4096)
optional = st.none() | factors


@st.composite
def ropes(draw):
    pairs = 2 * draw(st.integers(2, 12))
    width = 2 * pairs
    lists = st.lists(factors, min_size=pairs, max_size=pairs)
    scalings = st.one_of(
        st.builds(Linear, factors),
        st.builds(Ntk, factors),
        st.builds(Dynamic, factors, st.none() | lengths),
        st.builds(
            Yarn,
            factors,
            lengths,
            st.floats(2, 64),
            st.floats(0.5, 2),
            st.booleans(),
            optional,
            optional,
            optional,
        ),
        st.builds(Llama3, factors, lengths, st.floats(0.5, 2), st.floats(2, 8)),
        st.builds(LongRope, lists, lists, lengths, factors, optional),
        st.builds(Proportional, st.floats(0, 1), factors),
    )
    mrope = st.builds(MRope, st.just((pairs - 3, 1, 2)), st.booleans())
    axial = st.sampled_from([Axial((2, width - 2)), Axial((2, 2, width - 4)), AlternatingAxes()])
    xpos = st.builds(XPos, st.none() | st.floats(0.5, 1), optional, st.integers(-9, 9))
    variant = draw(
        st.fixed_dictionaries({"scaling": scalings}, optional={"axes": mrope})
        | st.fixed_dictionaries({}, optional={"axes": mrope | axial})
        | st.fixed_dictionaries({"xpos": xpos})
        | st.just({"alibi": True})
    )
    chosen = {name: draw(st.sampled_from(choices)) for name, choices in CONVENTIONS.items()}
    if chosen["pairing"] == "half":
        chosen["output"] = "same"
    scaling = variant.get("scaling")
    contexts = st.integers(4096, 2**20)
    if not isinstance(scaling, Dynamic | LongRope):
        contexts |= st.none()
    return Rope(
        width + (0 if isinstance(scaling, Proportional) else draw(st.integers(0, 99))),
        draw(st.floats(1.5, 1e9)),
        rotary_dim=width,
        max_position_embeddings=draw(contexts),
        causal=draw(st.booleans()),
        softmax_scale=draw(optional),
        **chosen,
        **variant,
    )


@seeded
@given(ropes())
def test_every_rope_is_read_back_from_its_config(rope):
    model = read_model(json.loads(json.dumps(rope.to_config())))
    assert (model.layer().rope, model.assumptions) == (rope, ())
    assert model.layer().softmax_scale == rope.softmax_scale


KEYS = sorted(
    {name for names in SPELLINGS.values() for name in names}
    | {key for scaling in SCALINGS.values() for key in scaling.__dataclass_fields__}
    | {"model_type", "text_config", "rope_scaling", "rope_parameters", "type", "layer_types"}
    | {"full_attention", "per_layer_config", "0", "global_head_dim", "rope_local_base_freq"}
    | {"mrope_section", "mrope_interleaved", "axes_dims_rope", "axes_alternating", "rope_xpos"}
    | {"rotary_dim", "qk_rope_head_dim", "qk_nope_head_dim", "layer_rope_theta", "alibi", "zeta"}
    | {"rope_scaling_layers", "short_mscale", "long_mscale", "rope_window", "attn_config"}
    | {"softmax_scale", "rope_causal", "query_pre_attn_scalar", "attention_multiplier"}
    | {"multi_query", "num_global_key_value_heads", "num_attention_heads_per_layer"}
)
keys = st.sampled_from(KEYS) | st.text(max_size=3)
values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 2, 64, 0.5, -1, 10**400, "full_attention", *SCALINGS])
    | st.sampled_from(list(table()["types"]))
    | st.floats()
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)
starts = (
    st.sampled_from([preset.config for preset in presets().values()])
    | st.sampled_from([{"model_type": name} for name in table()["types"]])
    | ropes().map(Rope.to_config)
)


@settings(seeded, max_examples=800)
@given(starts, st.lists(st.tuples(st.booleans(), keys, values), min_size=1, max_size=3))
def test_any_config_gives_a_model_or_one_line(start, edits):
    config = copy.deepcopy(start)
    for inside, key, value in edits:
        block = config.get("rope_scaling")
        (block if inside and isinstance(block, dict) else config)[key] = value
    try:
        model = read_model(config)
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert model.layers
        assert all(layer.heads % layer.kv_heads == 0 for layer in model.layers if layer.kv_heads)
        assert all(sentence.isprintable() for sentence in model.assumptions)
