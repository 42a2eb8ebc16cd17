"""The parameters that a kernel may take, grouped by what they carry."""

DATA = ("x", "q", "k", "v", "qkv")
# Each names one way of handing over the table. `sin` always comes with `cos`.
TABLE_KINDS = ("cos", "cos_sin", "freqs_cis", "angles")
TABLES = ("cos", "sin", *TABLE_KINDS[1:])
# A position for each token.
POSITIONS = ("positions", "old_positions", "k_positions")
# The ways of telling a kernel where its tokens are.
PLACES = ("positions", "offsets", "cu_seqlens", "grid")
INDICES = (*PLACES, *POSITIONS[1:])
PROJECTIONS = ("wq", "wk")
BIASES = ("bq", "bk")
NORM_WEIGHTS = ("q_weight", "k_weight")
# All that a checkpoint stores for each channel of a query or a key.
WEIGHTS = (*PROJECTIONS, *BIASES, *NORM_WEIGHTS)

# Those of a fused kernel's stages. A norm may have a weight and a bias for each tensor of data.
WEIGHT_OF = {"x": "weight", "q": "q_weight", "k": "k_weight"}
BIAS_OF = {"x": "bias", "q": "q_bias", "k": "k_bias"}
CACHES = ("k_cache", "v_cache")
SCALES = ("scale", "q_scale", "k_scale", "v_scale", "kv_scale")
SCALE_CACHES = ("k_scale_cache", "v_scale_cache")
_OF_STAGES = ("weight", *BIAS_OF.values(), *CACHES, *SCALE_CACHES, "slots", *SCALES)

# These are Python values, and not tensors.
SETTINGS = ("rope", "config")
COUNTS = ("heads", "kv_heads")
RANKS = ("cp_rank", "cp_size")
NUMBERS = ("eps", *RANKS)

TENSORS = (*DATA, *TABLES, *INDICES, *WEIGHTS, *_OF_STAGES)
PARAMETERS = (*TENSORS, *SETTINGS, *COUNTS, *NUMBERS)

# Those that have the keys' heads and tokens, where these differ from the queries'.
OF_KEYS = ("k", "v", "k_positions", "wk", "bk", "k_weight")
