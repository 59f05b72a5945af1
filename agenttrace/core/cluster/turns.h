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

/* Keeps the `most` least items in order, the earlier first on ties. Returns how many it has. */
static inline int32_t keep_least(Keyed *sorted, int32_t count, int32_t most, Keyed item) {
    if (count == most && sorted[count - 1].key <= item.key) return count;
    int32_t place = MIN(count, most - 1);
    for (; place && sorted[place - 1].key > item.key; place--) sorted[place] = sorted[place - 1];
    sorted[place] = item;
    return MIN(count + 1, most);
}

/* How far a stream is ahead of its TPOT target. */
static inline double stream_lead_s(const Cluster *cluster, const Job *job) {
    return cluster->slo_tpot_s * (job->generated_tokens - 1) -
           (cluster->now_s - cluster->outcome.first_token_s[job->request]);
}

/* Returns the most steps for which the choice holds. `sorted` has room for all that run. */
int32_t turns_plan(const Cluster *cluster, Replica *replica, double max_rest_s, Keyed *sorted);

#endif
