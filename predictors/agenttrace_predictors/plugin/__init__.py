"""A scheduler and a host-tier policy for unmodified vLLM. docs/plugin.md describes them.

Only ``entry``, ``paced``, ``tier`` and ``internals`` need vLLM. The simulator shares ``settings`` and
``retention``, and has twins of ``pacing`` and ``contexts`` in C.
"""
