"""All that can be set of a gateway."""

from dataclasses import dataclass

from agenttrace_predictors.gateway.routing import RouterSettings, number


@dataclass(frozen=True, kw_only=True)
class Settings(RouterSettings):
    """The routing rule's parameters, the arms and the limits."""

    shadow: bool = False
    control_share: float = number(0.0, "share of the replicas that are a canary's control", 0, 1)
    session_idle_s: float = number(
        3600.0, "seconds after which an idle context is forgotten", 1, 1e9
    )
    max_sessions: int = number(
        10_000, "most contexts remembered, subagents included; then the idlest is forgotten", 1, 1e9
    )
    max_body_bytes: int = number(32 << 20, "largest body; a larger one gets 413", 1, 1e12)
    max_buffered_bytes: int = number(1 << 30, "most bytes of bodies in memory at once", 1, 1e15)
    client_headers: tuple[str, ...] = ("authorization", "x-api-key")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.shadow, bool):
            raise ValueError(f"shadow must be true or false, not {self.shadow!r}")
        names = self.client_headers
        if not isinstance(names, tuple | list) or not all(isinstance(n, str) for n in names):
            raise ValueError(f"client_headers must be a list of header names, not {names!r}")
