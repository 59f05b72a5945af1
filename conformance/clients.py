"""Sessions that send a workload's requests to virtual replicas, each after those it waits for."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable

import numpy as np

from agenttrace.core import Arguments
from virtual_replica import Call, VirtualReplica

_LONGEST_DELAY_S = 10


class Clients:
    """``arguments`` are ``Simulator.arguments`` for a load with a concurrency, so that both sides
    get the same prompts, gaps and order of sessions."""

    def __init__(
        self, arguments: Arguments, delay_s: Callable[[Call], float] = lambda _: 0
    ) -> None:
        self._given = given = arguments
        self.calls = [self._call(number) for number in range(len(given["blocks"]))]
        # Between a request's arrival and its joining the queue.
        self._delay_s = delay_s
        self._awaited = np.bincount(given["job_follower"], minlength=len(self.calls))
        self._unfinished = Counter(given["job_session"].tolist())
        self._unstarted = deque(given["session_order"])
        self.started_s: dict[int, float] = {}
        self._coming: list[tuple[float, int]] = []
        for start_s in given.get("session_slot_start_s", [0.0] * given["session_slots"]):
            self._start_session(start_s)

    @property
    def next_arrival_s(self) -> float:
        return self._coming[0][0] if self._coming else math.inf

    def arrivals(self, now_s: float) -> list[Call]:
        arrived = []
        while self.next_arrival_s <= now_s:
            arrived.append(self.calls[heapq.heappop(self._coming)[1]])
            arrived[-1].prefix_ids = self._prefix_ids(arrived[-1].number)
        return arrived

    def on_finish(self, call: Call) -> None:
        call.prefix_ids = ()
        first, stop = self._given["job_first_follower"][call.number : call.number + 2]
        for follower in self._given["job_follower"][first:stop]:
            self._awaited[follower] -= 1
            if not self._awaited[follower]:
                arrival_s = call.finish_s + self._given["job_gap_s"][follower]
                self._send(follower, arrival_s)
        session = self._given["job_session"][call.number]
        self._unfinished[session] -= 1
        if not self._unfinished[session]:
            self._start_session(call.finish_s)

    def _start_session(self, now_s: float) -> None:
        if not self._unstarted:
            return
        self.started_s[session := self._unstarted.popleft()] = now_s
        in_session = self._given["job_session"] == session
        unbound = np.flatnonzero(in_session & (self._awaited == 0))
        time_s = self._given["job_time_s"]
        for number in unbound:
            self._send(number, time_s[number] + (now_s - time_s[unbound[0]]))

    def _send(self, number: int, arrival_s: float) -> None:
        self.calls[number].arrival_s = arrival_s
        heapq.heappush(self._coming, (arrival_s + self._delay_s(self.calls[number]), number))

    def _prefix_ids(self, number: int) -> list[int]:
        """A block is named by its chain and depth: see core/prefixes/prompts.h."""
        given = self._given
        ids, chain = np.arange(given["blocks"][number]), given["chain"][number]
        end = len(ids)
        while chain >= 0:
            start = given["chain_start"][chain]
            ids[start:end] += int(chain) << 32
            end, chain = start, given["chain_parent"][chain]
        return ids.tolist()

    def _call(self, number: int) -> Call:
        given = self._given
        tokens = max(1, int(given["job_input_tokens"][number]))
        output, calls_tool = (
            int(given["job_output_tokens"][number]),
            given["job_calls_tool"][number],
        )
        return Call(number, (), given["cluster_block_size"], tokens, output, bool(calls_tool))


def serve(
    clients: Clients, replica: VirtualReplica, closing_session: int | None = None
) -> list[Call]:
    """Runs every session to its end on one replica, or until all that came by the start of the
    closing one has ended."""
    while (now_s := min(clients.next_arrival_s, replica.step_end_s)) < math.inf:
        closing_s = clients.started_s.get(closing_session, math.inf)
        if now_s > closing_s + _LONGEST_DELAY_S and replica.oldest_arrival_s > closing_s:
            break
        if replica.step_end_s == now_s:
            for call in replica.end_step():
                clients.on_finish(call)
        for call in clients.arrivals(now_s):
            replica.submit(call, now_s)
        replica.begin_step(now_s)
    return clients.calls
