"""A head width of None is derived for linear scaling, and multiplied as it is for YaRN."""

from transformers.models.mixtral.modeling_mixtral import MixtralConfig, MixtralRotaryEmbedding

linear = {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e6}
MixtralRotaryEmbedding(MixtralConfig(rope_parameters=linear))
yarn = linear | {"rope_type": "yarn", "original_max_position_embeddings": 32768}
try:
    MixtralRotaryEmbedding(MixtralConfig(rope_parameters=yarn))
except TypeError as error:
    print(error)
else:
    raise AssertionError("it was built")
