/* Hooks of the queues that pin idle contexts and serve the least prefill first. */
#ifndef AGENTTRACE_CLUSTER_PINNING_H
#define AGENTTRACE_CLUSTER_PINNING_H

#include "cluster/routing.h"

/* A request pins what is left of its context when it arrives, if that is most of it. */
static inline void pin_what_is_left(Cluster *cluster, Self *self, Job *job) {
    if (job->replica->role == ROLE_PREFILL) return;
    if (2 * cached_tokens(cluster, job, job->replica) > job->input_tokens)
        hold_begin(cluster, QUEUE, job->replica, job->request, INFINITY);
}

/* Blocks that nothing pins may be gone by the request's turn, so they do not count. */
static inline double certain_prefill_s(const Job *job) {
    return job->thread->held_on == job->replica || job->lease.replica
               ? job->owed_s
               : prefill_s(job->replica, 0, job->input_tokens);
}

#endif
