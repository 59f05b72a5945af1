"""All that can be set of a gateway."""

from dataclasses import dataclass

from agenttrace_predictors.gateway.rule import RuleSettings, number


@dataclass(frozen=True, kw_only=True)
class Settings(RuleSettings):
    """The rule's parameters, the limits, and how much of the traffic the rule governs.

    Parameters
    ----------
    pin_s : float, default 120
        How long an idle context is pinned, without a bundle.
    min_rate : float, default 0.018
        With a bundle, the predicted returns a second that earn a short context a pin.
    long_tokens : int, default 110000
        The length of context at which half that rate is enough.
    memory_share : float, default 0.95
        The share of each replica's KV memory to count on.
    max_hold_s : float, default 480
        The longest that a request is held. Keep it well under your clients' timeout.
    small_tokens : int, default 8192
        A prompt up to this long is never held.
    shadow : bool, default False
        Hold nothing and route as a sticky balancer does, but record what the rule would do.
    control_share : float, default 0
        The share of sessions that are left alone in that way, as a control.
    session_idle_s : float, default 3600
        A context is forgotten after this long without a request.
    max_sessions : int, default 10000
        The most contexts that are remembered: a subagent counts as one more.
    max_held : int, default 1000
        The most requests that are held at once.
    max_body_bytes : int, default 33554432
        The largest request body that the proxy takes, and the most of a reply that is read.
    client_headers : tuple of str, default ("authorization", "x-api-key")
        The headers that tell one client from another.
    """

    shadow: bool = False
    control_share: float = number(0.0, "share of sessions left alone", 0, 1)
    session_idle_s: float = number(3600.0, "idle time after which a context is forgotten", 1, 1e9)
    max_sessions: int = number(10_000, "most contexts remembered", 1, 1e9)
    max_held: int = number(1000, "most requests held at once", 0, 1e9)
    max_body_bytes: int = number(32 << 20, "largest body", 1, 1e12)
    client_headers: tuple[str, ...] = ("authorization", "x-api-key")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.shadow, bool):
            raise ValueError(f"shadow must be true or false, not {self.shadow!r}")
        names = self.client_headers
        if not isinstance(names, tuple | list) or not all(isinstance(n, str) for n in names):
            raise ValueError(f"client_headers must be a list of header names, not {names!r}")
