"""More policies block by block, as their files in core/policies state them. The core must match."""

import bisect
import math
from collections import Counter, defaultdict

from support.block_model import BlockCache, Claims, Lru, blocks_of


class Stepwise(BlockCache):
    """For rules that tell hits from misses, and choose victims before the new blocks enter."""

    def __init__(self, prompts, capacity, times_s=None, sessions=None):
        super().__init__(prompts, capacity)
        self.times_s, self.sessions = times_s, sessions

    def serve(self, now):
        self.now = now
        self.arrive()
        self.own = blocks_of(self.prompts[now])[: self.capacity]
        found = [block for block in self.own if block in self.created]
        missing = self.own[len(found) :]
        for block in found:
            self.hit(block)
        if missing:
            self.miss(missing)
        while len(self.created) + len(missing) > self.capacity:
            self.evict(self.victim())
        self.insert(missing)
        self.touch(self.own)
        return len(found)

    def leaves(self):
        return self.created.keys() - {block[:-1] for block in self.created} - set(self.own)

    def victim(self):
        return min(self.leaves(), key=lambda block: (self.rank(block), self.last_use[block]))

    def age_s(self, block):
        return self.times_s[self.now] - self.times_s[self.last_use[block]]

    def rank(self, block):
        return 0

    def arrive(self): ...
    def hit(self, block): ...
    def miss(self, blocks): ...
    def insert(self, blocks): ...


class Lfu(Stepwise):
    def run(self):
        self.hits = {}
        return super().run()

    def hit(self, block):
        self.hits[block] += 1

    def insert(self, blocks):
        self.hits |= dict.fromkeys(blocks, 0)

    def rank(self, block):
        return self.hits[block]


class Slru(Lfu):
    def rank(self, block):
        return self.hits[block] >= 2


class Tlru(Stepwise):
    """With a threshold of 4 and a next prompt of 1. Blocks retire after 20 seconds."""

    def run(self):
        self.history = {}
        return super().run()

    def hit(self, block):
        self.history[block] = max(self.history[block], len(self.prompts[self.now]))

    def insert(self, blocks):
        self.history |= dict.fromkeys(blocks, len(self.prompts[self.now]))

    def rank(self, block):
        return -1 if self.age_s(block) >= 20 else len(block) <= self.history[block] + 1 - 4


class Ttl(Stepwise):
    """Of 9 seconds."""

    def arrive(self):
        for block in [block for block in self.created if self.age_s(block) >= 9]:
            self.evict(block)


class Arc(Stepwise):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.t1, self.t2, self.b1, self.b2, self.target = set(), set(), [], [], 0

    def hit(self, block):
        self.t1.discard(block)
        self.t2.add(block)

    def miss(self, blocks):
        while self.b1 and len(self.t1) + len(self.b1) > self.capacity:
            self.b1.pop(0)
        while self.b2 and sum(map(len, (self.t1, self.t2, self.b1, self.b2))) > 2 * self.capacity:
            self.b2.pop(0)
        for block in blocks:
            if block in self.b1:
                self.target = min(self.capacity, self.target + max(1, len(self.b2) / len(self.b1)))
                self.b1.remove(block)
                self.t2.add(block)
            elif block in self.b2:
                self.target = max(0, self.target - max(1, len(self.b1) / len(self.b2)))
                self.b2.remove(block)
                self.t2.add(block)
            else:
                self.t1.add(block)

    def rank(self, block):
        return block not in (self.t1 if len(self.t1) > self.target else self.t2)

    def evict(self, block):
        super().evict(block)
        cached, ghosts = (self.t1, self.b1) if block in self.t1 else (self.t2, self.b2)
        cached.remove(block)
        ghosts.append(block)


class Learned(Claims, Arc):
    """Evicts as whichever of three shadows is least behind. ARC's lists are kept all along."""

    def __init__(self, prompts, capacity, threads, times_s, *curves):
        super().__init__(prompts, capacity, threads, times_s, *curves)
        predicted = Claims(prompts, capacity, threads, times_s, *curves)
        self.shadows = predicted, Lru(prompts, capacity), Arc(prompts, capacity)
        self.behind = [0, 0, 0]

    def arrive(self):
        self.claims.pop(self.threads[self.now], None)
        behind = [b - s.serve(self.now) for b, s in zip(self.behind, self.shadows, strict=True)]
        self.behind = [min(each - min(behind), self.capacity) for each in behind]

    def rank(self, block):
        return (Claims.rank, Lru.rank, Arc.rank)[self.behind.index(0)](self, block)


class LruCost(Stepwise):
    """A block at depth d costs 1 + d / 2."""

    def rank(self, block):
        return -(self.now - self.last_use[block]) / (1 + len(block) / 2)


class BeladyCost(Stepwise):
    def rank(self, block):
        later = range(self.now + 1, len(self.prompts))
        uses = (i for i in later if tuple(self.prompts[i][: len(block)]) == block)
        return -(next(uses, math.inf) - self.now) / (1 + len(block) / 2)


class S3Fifo(Lfu):
    """With a small queue of a quarter."""

    def run(self):
        self.small, self.main, self.ghosts = [], [], []
        return super().run()

    def hit(self, block):
        self.hits[block] = min(3, self.hits[block] + 1)

    def miss(self, blocks):
        self.were_ghosts = set(blocks) & set(self.ghosts)
        self.ghosts = [block for block in self.ghosts if block not in self.were_ghosts]

    def insert(self, blocks):
        super().insert(blocks)
        for block in reversed(blocks):
            (self.main if block in self.were_ghosts else self.small).append(block)

    def advance(self, queue):
        leaves, needed = self.leaves(), 2 if queue is self.small else 1
        while block := next((b for b in queue if self.hits[b] >= needed or b in leaves), None):
            if self.hits[block] < needed:
                return block
            self.hits[block] = 0 if queue is self.small else self.hits[block] - 1
            queue.remove(block)
            self.main.append(block)

    def victim(self):
        main_is_over = len(self.main) > self.capacity - self.capacity // 4
        first = main_is_over and self.advance(self.main)
        return first or self.advance(self.small) or self.advance(self.main)

    def evict(self, block):
        super().evict(block)
        if block in self.main:
            self.main.remove(block)
            return
        self.small.remove(block)
        self.ghosts.append(block)
        if len(self.ghosts) > int(0.9 * self.capacity):
            self.ghosts.pop(0)


STEP_STARTS_S = [0] + [base * 2**power for power in range(18) for base in (1, 1.5)]


class Lhd(Stepwise):
    """Refitted every 5 requests, with a decay of a half."""

    def run(self):
        self.kind, self.density = {}, defaultdict(float)
        self.hits, self.ends = Counter(), Counter()
        self.new_hits, self.new_ends = Counter(), Counter()
        return super().run()

    def cell(self, block):
        return self.kind[block], bisect.bisect_right(STEP_STARTS_S, self.age_s(block)) - 1

    def arrive(self):
        if (self.now + 1) % 5:
            return
        for counts, new in ((self.hits, self.new_hits), (self.ends, self.new_ends)):
            for cell in counts:
                counts[cell] /= 2
            counts.update(new)
            new.clear()
        self.density.clear()

    def rank(self, block):
        kind, step = cell = self.cell(block)
        if cell not in self.density:
            later = range(step, 36)
            hits = sum(self.hits[kind, end] for end in later)
            left_s = [STEP_STARTS_S[end + 1] - STEP_STARTS_S[step] for end in later]
            block_s = sum(self.ends[kind, end] * s for end, s in zip(later, left_s, strict=True))
            self.density[cell] = hits and hits / block_s
        return self.density[cell]

    def hit(self, block):
        cell = self.cell(block)
        self.new_hits[cell] += 1
        self.new_ends[cell] += 1
        self.kind[block] = 1 + cell[1] // 4

    def insert(self, blocks):
        self.kind |= dict.fromkeys(blocks, 0)

    def evict(self, block):
        self.new_ends[self.cell(block)] += 1
        super().evict(block)


class Laru(Stepwise):
    """Set `gaps_s` to each request's prediction."""

    def run(self):
        self.begin_phase()
        return super().run()

    def begin_phase(self):
        self.used, self.evicted_by_prediction, self.candidates = set(), set(), self.capacity

    def arrive(self):
        if len(self.used) >= self.capacity:
            self.begin_phase()

    def hit(self, block):
        self.used.add(block)

    def miss(self, blocks):
        self.used.update(blocks)
        self.owed = len(self.evicted_by_prediction & set(blocks))
        self.evicted_by_prediction -= set(blocks)
        if self.owed:
            self.candidates = max(1, self.candidates // 2)

    def victim(self):
        idle = sorted(self.created.keys() - self.own, key=lambda b: (self.last_use[b], -len(b)))
        if self.owed or self.candidates == 1:
            self.owed = max(0, self.owed - 1)
            return idle[0]
        leaves = self.leaves()
        block = max((b for b in idle[: self.candidates] if b in leaves), key=self.predicted_s)
        self.evicted_by_prediction.add(block)
        return block

    def predicted_s(self, block):
        return self.times_s[self.last_use[block]] + self.gaps_s[self.last_use[block]]


class ByContext(Stepwise):
    def previous_turn(self, turn):
        earlier = (r for r in reversed(range(turn)) if self.sessions[r] == self.sessions[turn])
        return next(earlier, None)


class Curves(ByContext):
    """Set `priority` to a function of a request and an age."""

    def rank(self, block):
        user = self.last_use[block]
        if self.sessions[user] in self.sessions[user + 1 : self.now + 1]:
            return -math.inf
        return self.priority(user, self.age_s(block))


class Sutradhara(ByContext):
    """Odd requests follow a tool, and every reply is two blocks long. Blocks retire after 20 s."""

    def run(self):
        self.kinds = {}
        return super().run()

    def kind(self, block, turn):
        before = self.previous_turn(turn)
        if before is None:
            return 3
        earlier = blocks_of(self.prompts[before])
        if block in earlier:
            return self.kind(block, before)
        kept = len(set(earlier) & set(blocks_of(self.prompts[turn])))
        return 1 if turn % 2 else 0 if len(block) <= kept + 2 else 2

    def insert(self, blocks):
        self.kinds |= {block: self.kind(block, self.now) for block in blocks}

    def rank(self, block):
        return -1 if self.age_s(block) >= 20 else self.kinds[block]


class LfuOverHost(Lfu):
    """Hits are those of both tiers; the host holds 9 blocks."""

    def run(self):
        self.host = []
        return super().run()

    def serve(self, now):
        blocks = blocks_of(self.prompts[now])
        hit = next(
            (n for n, b in enumerate(blocks) if b not in self.created and b not in self.host),
            len(blocks),
        )
        self.host = [block for block in self.host if block not in blocks]
        super().serve(now)
        self.host = (self.host + blocks[self.capacity :][::-1])[-9:]
        return hit

    def evict(self, block):
        super().evict(block)
        self.host.append(block)
