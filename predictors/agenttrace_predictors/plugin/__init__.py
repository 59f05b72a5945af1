"""A scheduler and a host-tier policy for unmodified vLLM. docs/plugin.md describes them.

Only ``scheduler``, ``tier`` and ``internals`` import vLLM. The simulator shares ``settings`` and
``retention``, and has its own twins of ``pacing`` and ``contexts`` in C.
"""
