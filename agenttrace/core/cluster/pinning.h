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

/* A long context that loses its place waits longest for a new one, since it needs the most room and
 * shorter ones go first. So its pin counts for more than that of a context of the mean length. */
static inline double length_weight(const Cluster *cluster, double tokens, double power) {
    return pow(tokens * cluster->finished / (double)cluster->finished_input_tokens, power);
}

/* Blocks that nothing pins may be gone by the request's turn, so they do not count. */
static inline double certain_prefill_s(const Job *job) {
    return job->thread->held_on == job->replica || job->lease.replica
               ? job->owed_s
               : prefill_s(job->replica, 0, job->input_tokens);
}

/* A long prefill would stall every request beside it, so it goes in slices: of `pace` times the
 * TPOT target while others decode, and of `short_s` otherwise. Of several, the shortest goes first.
 * A prefill of up to `short_s` is not held back. */
static inline int32_t paced_chunk(const Cluster *cluster, const Job *job, double pace,
                                  double short_s) {
    if (pace == 0 || job->owed_s <= short_s) return INT32_MAX;
    const Replica *replica = job->replica;
    double slice_s = short_s;
    for (int32_t place = 0; place < replica->running_count; place++) {
        const Job *other = replica->running[place];
        if (!other->is_prefilling)
            slice_s = pace * cluster->slo_tpot_s;
        else if (other->owed_s < job->owed_s)
            return 0;
    }
    double token_s = compute_s(&replica->cost, job->computed_tokens, job->computed_tokens + 1);
    /* A slice shorter than a step's fixed cost would waste most of the GPU. */
    return (int32_t)fmin(ceil(fmax(slice_s, replica->cost.step_s) / token_s), INT32_MAX);
}

#endif
