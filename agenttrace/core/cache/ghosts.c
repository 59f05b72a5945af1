#include "cache/ghosts.h"

enum { SPANS_PER_SLAB = 128 };

/* Consecutive blocks of one chain. The deepest is the oldest. */
struct GhostSpan {
    Link in_queue;
    GhostSpan *deeper, **link_to_self;
    int32_t chain, start, end, queue;
};

void ghosts_init(Ghosts *self, Call *call, const Prompts *prompts) {
    *self = (Ghosts){.call = call, .prompts = prompts};
    for (int queue = 0; queue < GHOST_QUEUES; queue++) list_init(&self->queues[queue]);
    self->shallowest = call_alloc(call, prompts->chain_count, sizeof(GhostSpan *));
}

static GhostSpan *new_span(Ghosts *self) {
    if (!self->spare_spans) {
        self->spare_spans = call_alloc(self->call, SPANS_PER_SLAB, sizeof(GhostSpan));
        for (int i = 1; i < SPANS_PER_SLAB; i++)
            self->spare_spans[i - 1].deeper = &self->spare_spans[i];
    }
    GhostSpan *span = self->spare_spans;
    self->spare_spans = span->deeper;
    return span;
}

static void remove_if_empty(Ghosts *self, GhostSpan *span) {
    if (span->start < span->end) return;
    list_remove(&span->in_queue);
    *span->link_to_self = span->deeper;
    if (span->deeper) span->deeper->link_to_self = span->link_to_self;
    span->deeper = self->spare_spans;
    self->spare_spans = span;
}

static void push_span(Ghosts *self, int32_t queue, int32_t chain, int32_t start, int32_t end) {
    self->blocks[queue] += end - start;
    GhostSpan **top = &self->shallowest[chain], *deeper = *top;
    if (deeper && deeper->start == end && self->queues[queue].previous == &deeper->in_queue) {
        deeper->start = start;
        return;
    }
    GhostSpan *span = *top = new_span(self);
    *span = (GhostSpan){{NULL, NULL}, deeper, top, chain, start, end, queue};
    if (deeper) deeper->link_to_self = &span->deeper;
    list_append(&self->queues[queue], &span->in_queue);
}

void ghosts_add(Ghosts *self, int32_t queue, int32_t request, int32_t start, int32_t end) {
    const Chain *chains = self->prompts->chains;
    for (int32_t chain = self->prompts->last_chain[request]; chain >= 0 && start < end;
         chain = chains[chain].parent) {
        int32_t from = MAX(start, chains[chain].start);
        if (from >= end) continue;
        push_span(self, queue, chain, from, end);
        end = from;
    }
}

static void add_piece(Ghosts *self, int32_t end, int32_t queue) {
    if (!self->piece_count || self->pieces[self->piece_count - 1].queue != queue) {
        if (self->piece_count == self->piece_room) {
            self->piece_room = MAX(16, 2 * self->piece_room);
            self->pieces =
                call_grow(self->call, self->pieces, self->piece_room, sizeof(GhostPiece));
        }
        self->piece_count++;
    }
    self->pieces[self->piece_count - 1] = (GhostPiece){end, queue};
}

void ghosts_take(Ghosts *self, int32_t request, int32_t start, int32_t end) {
    Path path;
    prompts_path(self->prompts, request, &path);
    self->piece_count = 0;
    int32_t depth = start;
    for (int32_t level = 0; level < path.levels; level++) {
        int32_t stop = MIN(end, path.end[level]);
        while (depth < stop) {
            GhostSpan *span = self->shallowest[path.chain[level]];
            if (!span || span->start != depth) {
                depth = span && span->start > depth ? MIN(stop, span->start) : stop;
                add_piece(self, depth, NOT_A_GHOST);
                continue;
            }
            depth = MIN(stop, span->end);
            add_piece(self, depth, span->queue);
            self->blocks[span->queue] -= depth - span->start;
            span->start = depth;
            remove_if_empty(self, span);
        }
    }
}

void ghosts_limit(Ghosts *self, int32_t queue, int64_t blocks) {
    for (int64_t excess; (excess = self->blocks[queue] - MAX(blocks, 0)) > 0;) {
        GhostSpan *oldest = LIST_ITEM(self->queues[queue].next, GhostSpan, in_queue);
        int32_t forgotten = (int32_t)MIN(excess, oldest->end - oldest->start);
        oldest->end -= forgotten;
        self->blocks[queue] -= forgotten;
        remove_if_empty(self, oldest);
    }
}
