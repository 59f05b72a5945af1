"""A scheduler and a host-tier policy for unmodified vLLM. docs/plugin.md describes them.

``entry``, ``paced``, ``tier`` and ``internals`` need vLLM, and the rest do not. The simulator
shares ``settings`` and ``retention``, and has twins of ``pacing`` and ``contexts`` in C.
"""
