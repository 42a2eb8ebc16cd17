"""The parameters that a kernel may take, grouped by what they carry."""

DATA = ("x", "q", "k", "v")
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

# These are Python values, and not tensors.
SETTINGS = ("rope", "config")
COUNTS = ("heads", "kv_heads")

PARAMETERS = (*DATA, *TABLES, *INDICES, *WEIGHTS, *SETTINGS, *COUNTS)

# Those that have the keys' heads and tokens, where these differ from the queries'.
OF_KEYS = ("k", "v", "k_positions", "wk", "bk", "k_weight")
