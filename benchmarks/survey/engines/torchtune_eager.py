"""torchtune's module, which has a preset."""

import ropespec
from survey.releases import TORCHTUNE

modules = ropespec.import_isolated("torchtune.modules.position_embeddings", TORCHTUNE.unpacked())
