#include "cache/arc_lists.h"

enum { ONCE, AGAIN };

struct Arc {
    Cache *cache;
    size_t run_offset;
    RunHeap leaves[2];
    int64_t blocks[2];
    Ghosts ghosts;
    double once_target;
};

static int32_t *list_of(const Arc *self, Run *run) {
    return &((ArcRun *)((char *)run->state + self->run_offset))->list;
}

Arc *arc_create(Cache *cache, size_t run_offset) {
    Arc *self = call_alloc(cache->call, 1, sizeof(Arc));
    self->cache = cache;
    self->run_offset = run_offset;
    self->leaves[ONCE] = self->leaves[AGAIN] =
        run_heap_create(cache->call, run_offset + offsetof(ArcRun, slot));
    ghosts_init(&self->ghosts, cache->call, cache->prompts);
    return self;
}

void arc_on_hit(void *arc, Run *run, int32_t request) {
    (void)request;
    Arc *self = arc;
    self->blocks[*list_of(self, run)] -= run_blocks(run);
    self->blocks[*list_of(self, run) = AGAIN] += run_blocks(run);
}

static void limit_ghosts(Arc *self) {
    int64_t capacity = self->cache->capacity_blocks;
    ghosts_limit(&self->ghosts, ONCE, capacity - self->blocks[ONCE]);
    int64_t others = self->blocks[ONCE] + self->blocks[AGAIN] + self->ghosts.blocks[ONCE];
    ghosts_limit(&self->ghosts, AGAIN, 2 * capacity - others);
}

/* The step depends on the ghost lists' sizes, which change with every block. */
static void adapt(Arc *self, int32_t list, int32_t found, int64_t ghost_blocks[2]) {
    double bound = list == ONCE ? (double)self->cache->capacity_blocks : 0;
    for (int32_t i = 0; i < found && self->once_target != bound; i++) {
        double step = MAX(1, (double)ghost_blocks[!list] / (double)(ghost_blocks[list] - i));
        self->once_target = list == ONCE ? MIN(bound, self->once_target + step)
                                         : MAX(bound, self->once_target - step);
    }
    ghost_blocks[list] -= found;
}

void arc_on_miss(void *arc, int32_t request, int32_t start, int32_t end) {
    Arc *self = arc;
    limit_ghosts(self);
    int64_t ghost_blocks[2] = {self->ghosts.blocks[ONCE], self->ghosts.blocks[AGAIN]};
    ghosts_take(&self->ghosts, request, start, end);
    for (int32_t i = 0; i < self->ghosts.piece_count; i++) {
        GhostPiece piece = self->ghosts.pieces[i];
        if (piece.queue != NOT_A_GHOST) adapt(self, piece.queue, piece.end - start, ghost_blocks);
        self->blocks[piece.queue == NOT_A_GHOST ? ONCE : AGAIN] += piece.end - start;
        start = piece.end;
    }
}

void arc_on_insert(void *arc, Run *run, int32_t request) {
    (void)request;
    Arc *self = arc;
    for (int32_t i = 0; i < self->ghosts.piece_count; i++) {
        GhostPiece piece = self->ghosts.pieces[i];
        Run *part = cache_run_ending_at(self->cache, run, piece.end);
        *list_of(self, part) = piece.queue == NOT_A_GHOST ? ONCE : AGAIN;
    }
}

bool arc_merge(void *self, Run *upper, Run *lower) {
    return *list_of(self, upper) == *list_of(self, lower);
}

void arc_on_evictable(void *self, Run *run) {
    run_heap_push(&((Arc *)self)->leaves[*list_of(self, run)], run, 0);
}

void arc_on_unevictable(void *self, Run *run) {
    run_heap_remove(&((Arc *)self)->leaves[*list_of(self, run)], run);
}

void arc_on_evict(void *arc, Run *run, int32_t blocks) {
    Arc *self = arc;
    self->blocks[*list_of(self, run)] -= blocks;
    ghosts_add_evicted(&self->ghosts, *list_of(self, run), run, blocks);
}

Victim arc_choose_victim(void *arc, int64_t needed_blocks) {
    (void)needed_blocks;
    Arc *self = arc;
    if (!self->leaves[AGAIN].count) return whole_run(run_heap_top(&self->leaves[ONCE]));
    int64_t over_target = self->blocks[ONCE] - (int64_t)self->once_target;
    if (over_target <= 0 || !self->leaves[ONCE].count)
        return whole_run(run_heap_top(&self->leaves[AGAIN]));
    Run *run = run_heap_top(&self->leaves[ONCE]);
    return (Victim){run, (int32_t)MIN(over_target, run_blocks(run))};
}
