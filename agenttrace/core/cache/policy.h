/* An eviction policy. policies/NAME.c defines `const Policy policy_NAME`, and a line in
 * agenttrace/experiment/cache/policies.py gives it a public name and its inputs.
 *
 * A policy's rule is about blocks: its result must not depend on how they are grouped into runs.
 * Unless it is an oracle it reads per-request inputs only for requests that it has been shown.
 * An input that depends on a reply may be read only by a policy that sets `needs_replies`, and only
 * for a request given to on_finish or for the last_request of an evictable run.
 * Every hook but choose_victim may be NULL. `self` is what create returned. */
#ifndef AGENTTRACE_POLICY_H
#define AGENTTRACE_POLICY_H

#include "cache/cache.h"

typedef struct {
    Run *run;       /* evictable */
    int32_t blocks; /* how many may go from its deep end before the policy is asked again */
} Victim;

struct Policy {
    size_t run_state_bytes; /* zeroed for a new run, copied on a split */
    bool may_decline;       /* cache_serve lets new blocks compete with cached ones for room */
    bool evicts_oldest;     /* choose_victim changes nothing, and gives the least recently used */
    bool keeps_two_states;  /* of a hybrid model's context; see checkpoints.h */
    bool needs_replies; /* on_finish and on_evictable wait for a request's true end; see cache.h */

    void *(*create)(Cache *cache);
    Victim (*choose_victim)(void *self, int64_t needed_blocks);

    /* A request arrives, before anything is pinned; and ends, before anything is released. */
    void (*on_request)(void *self, int32_t request);
    void (*on_finish)(void *self, int32_t request, Run *tip);

    /* Each run that a request finds, shallowest first, with its last use not yet updated; and
     * the run that it adds. Both are pinned. */
    void (*on_hit)(void *self, Run *run, int32_t request);
    void (*on_insert)(void *self, Run *run, int32_t request);
    /* The request is about to add its blocks `start` to `end` - 1. Evictions and on_insert follow.
     */
    void (*on_miss)(void *self, int32_t request, int32_t start, int32_t end);

    /* `upper` is new: a copy of `lower`, born pinned, so it gets no on_pin. */
    void (*on_split)(void *self, Run *upper, Run *lower);
    /* Asked on release, of a run and its only child, neither yet given to on_release. On true,
     * `lower` takes over the blocks and `upper` vanishes. Merging keeps paths short. */
    bool (*merge)(void *self, Run *upper, Run *lower);

    /* A run gets its first pin; loses its last one (deepest run first). */
    void (*on_pin)(void *self, Run *run);
    void (*on_release)(void *self, Run *run);

    /* A run becomes evictable; stops being so, by a pin or by being evicted whole. */
    void (*on_evictable)(void *self, Run *run);
    void (*on_unevictable)(void *self, Run *run);

    /* Before a run loses its last `blocks` blocks; after it has, if some are left. */
    void (*on_evict)(void *self, Run *run, int32_t blocks);
    void (*on_trimmed)(void *self, Run *run);
};

#define ENTRY(name) extern const Policy policy_##name;
#include "policy_list.h"
#undef ENTRY

/* By the stem of its file. */
const Policy *policy_find(Call *call, const char *name);

/* The value of a parameter that policies.py declares. */
double policy_parameter(Cache *cache, const char *name, double lowest, double highest);

/* The `merge` of a policy that keeps nothing about a block but its last use. */
bool policy_always_merge(void *self, Run *upper, Run *lower);

static inline Victim whole_run(Run *run) { return (Victim){run, run_blocks(run)}; }

#endif
