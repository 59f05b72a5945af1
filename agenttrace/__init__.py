"""Characterize LLM agent logs, train predictors on them, and replay cache policies.

The names in ``__all__`` are the public API; submodules are private.
"""

import lazy_loader

from agenttrace.base.version import __version__ as __version__

# Names load on first use, so that `agenttrace --help` imports no heavy library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
