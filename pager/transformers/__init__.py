"""Feeds the `Trainer` and the causal language models of transformers."""

try:
    import accelerate  # noqa: F401
    import transformers  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"pager.transformers needs transformers, Accelerate and torch ({error}); install them "
        "with: pip install 'gpu-pager[transformers]'"
    ) from error

from .packed import causal_lm
from .trainer import Trainer

__all__ = ["Trainer", "causal_lm"]
