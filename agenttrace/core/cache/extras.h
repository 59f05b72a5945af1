/* Memory that a cache holds beside its tree of prompts: the blocks of finished replies, and the
 * checkpoints of a hybrid model.
 *
 * An eviction policy never sees these. They age in order of last use, and go before any prompt
 * block that was used later, as in vLLM's one queue of free blocks. The exception is a checkpoint
 * that is tied to the run that it ends: it is pinned and evicted with that run. */
#ifndef AGENTTRACE_EXTRAS_H
#define AGENTTRACE_EXTRAS_H

#include "cache/cache.h"

struct Extra {
    Link link;      /* among those that age, or the spare ones */
    Extra **holder; /* if not NULL, what points here; cleared when this is evicted */
    int64_t blocks, last_use_order;
    bool is_checkpoint; /* so it is worth nothing once it has lost a block */
    bool ends_prompt;   /* a checkpoint that no longer prompt has resumed from */
};

/* Room for it is made with the next that the cache makes. It starts to age at once. */
Extra *extra_add(Cache *cache, int64_t blocks, Extra **holder);
void extra_remove(Cache *cache, Extra *extra);
/* Lets it age from a last use at `order`; cache->releases is now. */
void extra_age_from(Cache *cache, Extra *extra, int64_t order);

/* Frees up to `blocks` of the oldest, if its last use was no later than `order`. A checkpoint goes
 * whole. Returns whether anything went. */
bool extras_evict(Cache *cache, int64_t order, int64_t blocks);

/* Call when the run gets its first pin (+1), or loses its last (-1). */
static inline void extras_follow_pin(Cache *cache, const Run *run, int sign) {
    if (!run->keeps_checkpoint) return;
    cache->reserved_blocks += sign * run->checkpoint->blocks;
    cache->extra_blocks -= sign * run->checkpoint->blocks;
}

#endif
