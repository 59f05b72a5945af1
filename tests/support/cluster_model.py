"""The engine's rules, one step and one block at a time, to check the core against.

Round robin or least loaded, first come first served, LRU, and an optional host tier."""

import itertools
from collections import Counter, deque
from dataclasses import dataclass


@dataclass(eq=False)
class Request:
    prompt: tuple
    output: int
    arrival_s: float | None
    # The next turn of its session, and the gap before that.
    follower: "Request | None" = None
    gap_s: float = 0

    replica: int | None = None
    admitted_s: float | None = None
    first_token_s: float | None = None
    finish_s: float | None = None
    hit_blocks: int = 0
    preemptions: int = 0

    generated: int = 0
    computed: int = 0
    chunk: int = 0
    pinned: int = 0
    private: int = 0
    is_prefilling: bool = False
    ready_s: float = 0


class Replica:
    def __init__(self, settings):
        self.settings = settings
        self.pins = Counter()  # a block is its whole prefix
        self.loose = []  # cached and unpinned, next victim first; a reply's is (request, depth)
        self.host = []
        self.link_free_s = 0
        self.waiting, self.loading, self.running, self.batch = deque(), [], [], []
        self.step_end_s = None
        self.last_chosen = 0

    def tokens(self, request):
        return len(request.prompt) * self.settings.block_size + request.generated

    def blocks(self, request):
        return -(-self.tokens(request) // self.settings.block_size)

    def load(self):
        return len(self.waiting) + len(self.loading) + len(self.running)

    def available(self):
        private = sum(request.private for request in self.running + self.loading)
        return self.settings.capacity - len(self.pins) - private

    def evict_to_fit(self):
        while len(self.loose) > self.available():
            self.loose.pop(0)

    def pin(self, request, depth):
        for end in range(request.pinned + 1, depth + 1):
            if request.prompt[:end] in self.loose:
                self.loose.remove(request.prompt[:end])
            self.pins[request.prompt[:end]] += 1
        request.pinned = max(request.pinned, depth)

    def publish(self, request, depth):
        depth = min(depth, len(request.prompt))
        request.private -= max(0, depth - request.pinned)
        self.pin(request, depth)
        self.store(request, depth)

    def release(self, request):
        computed = request.computed if request.is_prefilling else self.tokens(request) - 1
        reply_ends = range(computed // self.settings.block_size, len(request.prompt), -1)
        self.loose += [(request, end) for end in reply_ends]
        for end in range(request.pinned, 0, -1):
            self.pins[request.prompt[:end]] -= 1
            if not self.pins[request.prompt[:end]]:
                del self.pins[request.prompt[:end]]
                self.loose.append(request.prompt[:end])
        request.pinned = request.private = 0
        self.running.remove(request)
        self.store(request, 0)

    def in_host(self, request):
        return leading(prefixes(request), self.host.__contains__)

    def store(self, request, depth):
        own = prefixes(request)[: min(max(depth, self.in_host(request)), self.settings.host_blocks)]
        kept = [block for block in self.host if block not in own] + own[::-1]
        self.host = kept[max(0, len(kept) - self.settings.host_blocks) :]

    def compute_s(self, start, end):
        cost = self.settings.cost
        return sum(cost.token_s + cost.attention_s * (at + 0.5) for at in range(start, end))

    def preempt(self, request):
        if request.is_prefilling:
            self.publish(request, request.computed // self.settings.block_size)
        self.release(request)
        request.preemptions += 1
        self.waiting.appendleft(request)

    def grow(self):
        preempted = False
        for request in list(self.running):
            while request in self.running and request.pinned + request.private < self.blocks(
                request
            ):
                if self.available():
                    request.private += 1
                    self.evict_to_fit()
                else:
                    self.preempt(self.running[-1])
                    preempted = True
        return preempted

    def take_chunk(self, request, budget):
        request.chunk = min(budget, self.tokens(request) - request.computed)
        if request.computed + request.chunk == self.tokens(request):
            self.publish(request, len(request.prompt))
        return request.chunk

    def load_from_host(self, request, hit, now_s):
        below = self.in_host(request)
        self.store(request, 0)
        if below > hit:
            took_s = (below - hit) * self.settings.block_size / self.settings.host_tokens_per_s
            self.link_free_s = request.ready_s = max(now_s, self.link_free_s) + took_s
        return max(hit, below)

    def admit(self, now_s, budget):
        size, most = (
            self.settings.block_size,
            min(self.settings.max_running, self.settings.step_tokens),
        )
        while self.waiting and budget and len(self.running) + len(self.loading) < most:
            request = self.waiting[0]
            in_use = leading(prefixes(request), self.pins.__contains__)
            if self.blocks(request) - in_use > self.available():
                return
            self.waiting.popleft()
            hit = leading(
                prefixes(request), lambda block: block in self.pins or block in self.loose
            )
            self.pin(request, hit)
            request.private = self.blocks(request) - hit
            own_reply = [block for block in self.loose if block[0] is request]
            self.loose = [block for block in self.loose if block[0] is not request]
            reply_hit = len(own_reply) if hit == len(request.prompt) else 0
            hit = self.load_from_host(request, hit, now_s)
            (self.loading if request.ready_s > now_s else self.running).append(request)
            self.evict_to_fit()
            if request.admitted_s is None:
                request.admitted_s, request.hit_blocks = now_s, hit
            request.computed = size * min(hit + reply_hit, (self.tokens(request) - 1) // size)
            request.is_prefilling = True
            if request in self.running:
                budget -= self.take_chunk(request, budget)

    def begin_step(self, now_s):
        preempted = self.grow()
        budget = self.settings.step_tokens - sum(not r.is_prefilling for r in self.running)
        for request in self.running:
            if request.is_prefilling:
                budget -= self.take_chunk(request, budget)
        if not preempted or not self.running:
            self.admit(now_s, budget)
        self.batch, cost = list(self.running), self.settings.cost
        if self.batch:
            contexts = [self.tokens(r) for r in self.batch if not r.is_prefilling]
            read_tokens = sum(contexts)
            if contexts and cost.attention_slots:
                graph = next(n for n in (1, 2, 4, *range(8, 999, 8)) if n >= len(contexts))
                slots_each = cost.attention_slots // graph or 1
                read_tokens = max(read_tokens, max(contexts) * cost.attention_slots / slots_each)
            if 0 < cost.even_decodes < len(contexts):
                read_tokens *= 1.4375
            self.step_end_s = now_s + cost.step_s + cost.kv_read_s * read_tokens + sum(
                self.compute_s(r.computed, r.computed + r.chunk)
                + cost.prefix_token_s * r.computed * bool(r.chunk)
                if r.is_prefilling
                else cost.token_s
                for r in self.batch
            )  # fmt: skip

    def end_step(self, now_s):
        self.step_end_s = None
        for request in self.batch:
            if request.is_prefilling:
                request.computed += request.chunk
                request.is_prefilling = request.computed < self.tokens(request)
            if not request.is_prefilling:
                request.generated += 1
                if request.generated == 1:
                    request.first_token_s = now_s
            if request.generated == request.output:
                self.release(request)
                end(request, now_s)


def prefixes(request):
    return [request.prompt[: depth + 1] for depth in range(len(request.prompt))]


def leading(blocks, is_present):
    return len(list(itertools.takewhile(is_present, blocks)))


def end(request, now_s):
    request.finish_s = now_s
    if request.follower:
        request.follower.arrival_s = now_s + request.gap_s


def serve(requests, settings):
    replicas = [Replica(settings) for _ in range(settings.replicas)]
    coming, routed = list(requests), 0
    while any(request.finish_s is None for request in requests):
        moments = [r.arrival_s for r in coming] + [replica.step_end_s for replica in replicas]
        moments += [request.ready_s for replica in replicas for request in replica.loading]
        now_s = min(moment for moment in moments if moment is not None)
        for replica in replicas:
            if replica.step_end_s == now_s:
                replica.end_step(now_s)
            replica.running += [r for r in replica.loading if r.ready_s == now_s]
            replica.loading = [r for r in replica.loading if r.ready_s > now_s]
        while request := next((r for r in coming if r.arrival_s == now_s), None):
            coming.remove(request)
            longest = len(request.prompt) * settings.block_size + request.output - 1
            if longest > settings.capacity * settings.block_size:
                end(request, now_s)
                continue
            chosen = replicas[routed % len(replicas)]
            if settings.router == "least-loaded":
                chosen = min(replicas, key=lambda replica: (replica.load(), replica.last_chosen))
            chosen.last_chosen = routed = routed + 1
            chosen.waiting.append(request)
            request.replica = replicas.index(chosen)
        for replica in replicas:
            if replica.step_end_s is None:
                replica.begin_step(now_s)
