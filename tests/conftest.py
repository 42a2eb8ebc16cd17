import os

from hypothesis import settings

# The tests run side by side on small tensors, where torch's own threads only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
