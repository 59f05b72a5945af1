/* A prefix cache that works on runs of blocks.
 *
 * The cached blocks form a radix tree. A run splits when a request leaves it or ends inside it,
 * never earlier, so its shape holds nothing of the future. Only an unpinned leaf is evictable,
 * from its deep end, so what is cached is always a set of prefixes.
 *
 * A request goes through cache_pin, cache_allocate and cache_release. Between them it holds its
 * `tip`, the deepest run that it has pinned, which stays valid whatever other requests do.
 *
 * In a cluster a request can release its blocks before it finishes: when it is preempted, or handed
 * to a decoder. A policy that `needs_replies` is not shown those leaves until it has finished. The
 * cache keeps them itself, and evicts them, oldest first, only when the policy has no leaf left. */
#ifndef AGENTTRACE_CACHE_H
#define AGENTTRACE_CACHE_H

#include "cache/list.h"
#include "prefixes/prompts.h"

/* Far beyond any log, and small enough that sums of times cannot overflow. */
#define MAX_TIME_US ((int64_t)1 << 60)
#define MAX_CAPACITY_BLOCKS ((int64_t)1 << 52)

typedef struct Extra Extra;
typedef struct Policy Policy;
typedef struct RunHeap RunHeap;

typedef struct Run {
    struct Run *parent;
    int32_t start, end; /* depths: the run is blocks start to end - 1 of last_request's prompt */
    int32_t children, pins;
    int64_t last_use_us;
    int64_t last_use_order; /* counts releases, so it orders uses that share a time */
    int32_t last_request;
    bool awaits_reply;     /* last_request has not finished, and the policy must wait for that */
    bool keeps_checkpoint; /* its checkpoint is tied to it, and does not age: see extras.h */

    /* Private to the cache: chains depend on the future. */
    int32_t first_chain, last_chain;
    struct Run *next_in_bucket, *likely_child;
    Extra *checkpoint; /* at `end`, if a hybrid model has one there */

    int64_t state[]; /* the policy's run_state_bytes */
} Run;

/* What a sequence keeps beside its growing KV, in blocks of that KV. Zeroed, nothing. */
typedef struct {
    double recurrent_blocks;
    double window_blocks, window_ratio; /* the window's length, and the room for each block of it */
} Hybrid;

typedef struct Cache {
    Call *call;
    const Prompts *prompts;
    const Policy *policy;
    void *policy_state;
    int64_t now_us; /* set by the driver; never decreases */
    /* By request. Set by a driver that releases requests early, through cache_follow_requests. */
    const bool *has_finished;
    RunHeap *awaiting_leaves; /* only under such a driver, for a policy that needs replies */
    int64_t evictable_leaves;

    int64_t capacity_blocks;
    int64_t cached_blocks;   /* in the tree */
    int64_t pinned_blocks;   /* the part of those that requests hold */
    int64_t reserved_blocks; /* outside the tree: space that nothing can hit */
    int64_t extra_blocks;    /* outside the tree, and evictable: see extras.h */
    Link aging_extras, spare_extras;
    Hybrid hybrid;
    int64_t releases;
    int64_t latest_victim_order; /* the last_use_order of what was evicted last */
    /* Set by a policy that drops runs idle this long when a request comes; cache_match skips them.
     */
    int64_t max_idle_us;
    /* If set, runs never merge and are cut at each multiple of this depth. No result may change. */
    int32_t cut_every_blocks;

    /* If set, told before the last `blocks` blocks of `run` go. */
    void (*on_evict)(void *observer, const Run *run, int32_t blocks);
    void *observer;

    Run *root; /* no blocks; never shown to a policy except as a parent */
    Run **buckets;
    int bucket_bits;
    Run **last_found; /* by a chain's number: where a search along it ended, to start the next */
    int64_t run_count;
    size_t run_bytes;
    Run *spare_runs;
} Cache;

Cache *cache_create(Call *call, const Prompts *prompts, const Policy *policy,
                    int64_t capacity_blocks);

/* Call before the first request. The driver sets has_finished[request] before it releases the
 * request for the last time. */
void cache_follow_requests(Cache *cache, const bool *has_finished);

/* The blocks of the request's longest cached prefix. Changes nothing. */
int32_t cache_match(const Cache *cache, int32_t request);

/* The same, with the run in which that prefix ends: the root if there is none. */
Run *cache_find(const Cache *cache, int32_t request, int32_t *blocks);

/* Pins and unpins a run and all above it without using them: to the policy it is not a request. */
void cache_hold(Cache *cache, Run *tip);
void cache_unhold(Cache *cache, Run *tip);
/* Holds exactly the first `blocks` of the request's prompt, or as many as are cached. */
Run *cache_hold_prefix(Cache *cache, int32_t request, int32_t blocks);

/* Pins the longest cached prefix and returns the tip; tip->end is the hit in blocks. */
Run *cache_pin(Cache *cache, int32_t request);

/* Caches and pins the request's prompt up to depth `blocks`, evicting exactly enough, and returns
 * the new tip. Blocks that another request has cached since are shared. What is added must fit in
 * cache_available_blocks. */
Run *cache_allocate(Cache *cache, int32_t request, Run *tip, int32_t blocks);

/* The same for as many of those blocks as fit. The prompt must have them all. */
Run *cache_fill(Cache *cache, int32_t request, Run *tip, int32_t blocks);

/* Unpins, and stamps the runs as last used now by this request. */
void cache_release(Cache *cache, int32_t request, Run *tip);

/* A request that left this cache early has finished elsewhere. To a policy that needs replies, it
 * releases now whatever is left of its prompt. */
void cache_finish(Cache *cache, int32_t request);

/* The run that ends at `depth` on the path to `tip`, which the caller holds. Splits one if need be.
 * The depth must follow from what is known by now, or the split would tell of the future. */
Run *cache_run_ending_at(Cache *cache, Run *tip, int32_t depth);

/* Takes space outside the tree, evicting exactly enough; a negative count gives it back. */
void cache_reserve(Cache *cache, int64_t blocks);

/* Evicts the last `blocks` blocks of an unpinned leaf. The run is gone if that is all of it. */
void cache_drop(Cache *cache, Run *run, int32_t blocks);

/* Pin, allocate and release in one instant. Returns the hit in blocks. */
int32_t cache_serve(Cache *cache, int32_t request);

static inline int32_t run_blocks(const Run *run) { return run->end - run->start; }
static inline bool run_is_root(const Run *run) { return !run->parent; }
static inline bool run_is_free_leaf(const Run *run) {
    return !run->children && !run->pins && !run_is_root(run);
}

/* Whether the policy may choose it. */
static inline bool run_is_evictable(const Run *run) {
    return run_is_free_leaf(run) && !run->awaits_reply;
}

static inline bool run_has_expired(const Cache *cache, const Run *run) {
    return !run->pins && cache->now_us - run->last_use_us >= cache->max_idle_us;
}

static inline bool cache_is_hybrid(const Cache *cache) {
    return cache->hybrid.recurrent_blocks > 0 || cache->hybrid.window_blocks > 0;
}

/* Free blocks and those that eviction could free. */
static inline int64_t cache_available_blocks(const Cache *cache) {
    return cache->capacity_blocks - cache->pinned_blocks - cache->reserved_blocks;
}

#endif
