/* Evicts the leaf that a policy's function ranks lowest; equal ranks go by recency.
 *
 * A rank says how long it holds, so ranks that change with time cost nothing until they do. */
#ifndef AGENTTRACE_RANKING_H
#define AGENTTRACE_RANKING_H

#include <math.h>

#include "cache/policy.h"
#include "cache/run_heap.h"

/* Of a leaf's last block. */
typedef struct {
    double key;
    int64_t until_us;   /* when the key may next change; 0 for never */
    int32_t from_depth; /* blocks above this depth may rank otherwise */
} Rank;

typedef Rank (*RankFunction)(void *self, Run *run);

/* A policy's own state starts with Ranking, and its run state with RankedRun. */
typedef struct {
    RunHeap leaves, expiring;
    Cache *cache;
    RankFunction rank;
    int64_t retire_us; /* 0 for never */
} Ranking;

typedef struct {
    int32_t slot, expiring_slot, from_depth;
    bool expires;
} RankedRun;

/* Returns the policy's zeroed state of `state_bytes`. */
void *ranking_create(Cache *cache, size_t state_bytes, RankFunction rank);

/* For a rule whose source is told when a session ends, which logs do not say: a leaf that has been
 * unused for the parameter "retire_s" goes before all others. */
void ranking_retire_silent(Ranking *self);

/* For when something that ranks depend on has changed. */
void ranking_update(Ranking *self, Run *leaf);
void ranking_update_all(Ranking *self);

Victim ranking_choose_victim(void *self, int64_t needed_blocks);
void ranking_on_evictable(void *self, Run *run);
void ranking_on_unevictable(void *self, Run *run);
void ranking_on_trimmed(void *self, Run *run);

#define RANKING_HOOKS                                                                              \
    .choose_victim = ranking_choose_victim, .on_evictable = ranking_on_evictable,                  \
    .on_unevictable = ranking_on_unevictable, .on_trimmed = ranking_on_trimmed

#endif
