/* Ranks leaves by how often they were hit since they entered the cache, up to a limit. */
#ifndef AGENTTRACE_HIT_COUNTS_H
#define AGENTTRACE_HIT_COUNTS_H

#include "cache/ranking.h"

typedef struct {
    Ranking ranking;
    int32_t limit;
} HitCounts;

typedef struct {
    RankedRun ranked;
    int32_t hits;
} CountedRun;

static inline int32_t *hits_of(Run *run) { return &((CountedRun *)run->state)->hits; }

static inline void *hit_counts_create(Cache *cache, int32_t limit, RankFunction rank) {
    HitCounts *self = ranking_create(cache, sizeof(HitCounts), rank);
    self->limit = limit;
    return self;
}

static inline void hit_counts_on_hit(void *self, Run *run, int32_t request) {
    (void)request;
    *hits_of(run) += *hits_of(run) < ((HitCounts *)self)->limit;
}

static inline bool hit_counts_merge(void *self, Run *upper, Run *lower) {
    (void)self;
    return *hits_of(upper) == *hits_of(lower);
}

#define HIT_COUNT_HOOKS                                                                            \
    RANKING_HOOKS, .run_state_bytes = sizeof(CountedRun), .on_hit = hit_counts_on_hit,             \
        .merge = hit_counts_merge

#endif
