/* Remembers blocks that have left a cache, in a few first-in first-out queues.
 *
 * The owner calls ghosts_take for all blocks that enter the cache. So no ghost is cached, and as
 * the cache holds prefixes, the ghosts of a chain form a stack: evictions add to its shallow end
 * and requests take from there. */
#ifndef AGENTTRACE_GHOSTS_H
#define AGENTTRACE_GHOSTS_H

#include "cache/cache.h"
#include "cache/list.h"

enum { GHOST_QUEUES = 4, NOT_A_GHOST = -1 };

typedef struct GhostSpan GhostSpan;

/* Blocks from the end of the piece before up to depth `end`, all found in one queue or in none. */
typedef struct {
    int32_t end, queue;
} GhostPiece;

typedef struct {
    Call *call;
    const Prompts *prompts;
    Link queues[GHOST_QUEUES];
    int64_t blocks[GHOST_QUEUES];
    GhostSpan **shallowest; /* of each chain */
    GhostSpan *spare_spans;

    /* What the latest ghosts_take found, shallowest first. */
    GhostPiece *pieces;
    int32_t piece_count, piece_room;
} Ghosts;

void ghosts_init(Ghosts *self, Call *call, const Prompts *prompts);

/* Queues the request's blocks `start` to `end` - 1, deepest first. */
void ghosts_add(Ghosts *self, int32_t queue, int32_t request, int32_t start, int32_t end);

/* Forgets the request's blocks `start` to `end` - 1, and says in `pieces` where they were. */
void ghosts_take(Ghosts *self, int32_t request, int32_t start, int32_t end);

/* Forgets a queue's oldest blocks until it has at most this many. */
void ghosts_limit(Ghosts *self, int32_t queue, int64_t blocks);

static inline void ghosts_add_evicted(Ghosts *self, int32_t queue, const Run *run, int32_t blocks) {
    ghosts_add(self, queue, run->last_request, run->end - blocks, run->end);
}

#endif
