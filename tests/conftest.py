import os

from hypothesis import settings

# The tests run side by side on small tensors, where torch's own threads only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """All but the GPU's own tests expect what the CPU gives, also on a machine that has one."""
    if not config.option.markexpr.startswith("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
