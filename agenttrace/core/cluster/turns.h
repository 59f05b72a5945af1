/* Which streams a step takes on. Its twin is agenttrace_predictors/plugin/turns.py.
 *
 * On some kernels one more stream slows a step by more than its share. The streams that are
 * furthest ahead of their TPOT target then rest, so that the others make a batch of a better size.
 */
#ifndef AGENTTRACE_CLUSTER_TURNS_H
#define AGENTTRACE_CLUSTER_TURNS_H

#include "cluster/cluster.h"

typedef struct {
    double key;
    Job *job;
} Keyed;

static inline void insert_sorted(Keyed *sorted, int32_t count, Keyed item) {
    for (; count && sorted[count - 1].key > item.key; count--) sorted[count] = sorted[count - 1];
    sorted[count] = item;
}

/* How far a stream is ahead of its TPOT target. */
static inline double stream_lead_s(const Cluster *cluster, const Job *job) {
    return cluster->slo_tpot_s * (job->generated_tokens - 1) -
           (cluster->now_s - cluster->outcome.first_token_s[job->request]);
}

/* Returns the most steps for which the choice holds. `sorted` has room for all that run. */
int32_t turns_plan(const Cluster *cluster, Replica *replica, double max_rest_s, Keyed *sorted);

#endif
