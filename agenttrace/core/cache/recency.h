/* Unpinned runs in order of release, least recently used first.
 *
 * A request releases its deepest run first, and a run is never released before its descendants,
 * so the head of the queue is always a leaf. A policy's own state and its run state each start
 * with a Link, so that these functions serve as its hooks. */
#ifndef AGENTTRACE_RECENCY_H
#define AGENTTRACE_RECENCY_H

#include "cache/list.h"
#include "cache/policy.h"

static inline Run *recency_run(Link *link) { return LIST_ITEM(link, Run, state); }

static inline void recency_on_release(void *queue, Run *run) {
    list_append(queue, (Link *)run->state);
}

static inline void recency_on_pin(void *queue, Run *run) {
    (void)queue;
    list_remove((Link *)run->state);
}

static inline void recency_on_evict(void *queue, Run *run, int32_t blocks) {
    if (blocks == run_blocks(run)) recency_on_pin(queue, run);
}

static inline Victim recency_choose_victim(void *queue, int64_t needed_blocks) {
    (void)needed_blocks;
    return whole_run(recency_run(((Link *)queue)->next));
}

#define LRU_HOOKS                                                                                  \
    .run_state_bytes = sizeof(Link), .choose_victim = recency_choose_victim,                       \
    .merge = policy_always_merge, .on_pin = recency_on_pin, .on_release = recency_on_release,      \
    .on_evict = recency_on_evict, .evicts_oldest = true

#endif
