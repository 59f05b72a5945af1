"""The replay rules, block by block and as plainly as possible. The C core must match this.

A block is the tuple of ids up to and including it. `rank(block)` orders leaves; the lowest goes.
"""

import bisect
import math


def blocks_of(prompt):
    return [tuple(prompt[: depth + 1]) for depth in range(len(prompt))]


class BlockCache:
    may_decline = False

    def __init__(self, prompts, capacity):
        self.prompts, self.capacity = prompts, capacity
        self.created, self.last_use = {}, {}

    def run(self):
        return [self.serve(now) for now in range(len(self.prompts))]

    def serve(self, now):
        self.now = now
        own = blocks_of(self.prompts[now])
        hit = sum(block in self.created for block in own)
        if not self.may_decline:
            own = own[: self.capacity]
        self.touch(own)
        protected = set(own[:hit] if self.may_decline else own)
        while len(self.created) > self.capacity:
            leaves = self.created.keys() - {block[:-1] for block in self.created} - protected
            self.evict(min(leaves, key=lambda block: (self.rank(block), -len(block))))
        return hit

    def touch(self, own):
        for block in own:
            self.created.setdefault(block, self.now)
            self.last_use[block] = self.now

    def evict(self, block):
        del self.created[block]


class Lru(BlockCache):
    def rank(self, block):
        return self.last_use[block]


class Fifo(BlockCache):
    def rank(self, block):
        return self.created[block]


class Belady(BlockCache):
    def rank(self, block):
        later = range(self.now + 1, len(self.prompts))
        return -next((i for i in later if tuple(self.prompts[i][: len(block)]) == block), math.inf)


class BeladyBypass(Belady):
    may_decline = True


class Infinite(BlockCache):
    def __init__(self, prompts, capacity):
        super().__init__(prompts, sum(map(len, prompts)))


class Claims(BlockCache):
    """A block is worth the sum, over threads whose latest prompt has kept it cached, of that
    request's curve at its age."""

    def __init__(self, prompts, capacity, threads, times_s, edges_s, curves, full_blocks=None):
        super().__init__(prompts, capacity)
        self.full_blocks = full_blocks or [len(prompt) for prompt in prompts]
        self.threads, self.times_s, self.edges_s, self.curves = threads, times_s, edges_s, curves
        self.claims = {}

    def touch(self, own):
        super().touch(own)
        self.claims[self.threads[self.now]] = (self.now, set(own[: self.full_blocks[self.now]]))

    def evict(self, block):
        super().evict(block)
        for _, blocks in self.claims.values():
            blocks.discard(block)

    def value(self, request):
        age_bin = bisect.bisect_right(self.edges_s, self.times_s[self.now] - self.times_s[request])
        return self.curves[request][age_bin] if age_bin < len(self.edges_s) else 0

    def rank(self, block):
        claiming = [request for request, blocks in self.claims.values() if block in blocks]
        return sum(map(self.value, claiming)), self.last_use[block]


MODELS = {
    "lru": Lru,
    "fifo": Fifo,
    "belady": Belady,
    "belady-bypass": BeladyBypass,
    "infinite": Infinite,
}
