"""With the `cosyvoice` folder beside it, this stands in for a CosyVoice checkout and its environment."""

import os

__version__ = os.environ.get("STAND_IN_TRANSFORMERS", "4.51.3")
