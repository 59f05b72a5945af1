/* HexAGenT's order (arXiv 2605.16637): the workflow most at risk, by its projected elapsed time
 * over the time that the calls revealed so far would have taken alone.
 *
 * The measure of risk is ours. */
#include "cluster/routing.h"

struct Self {
    double *alone_s; /* by session: its finished calls */
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->alone_s, cluster->trace.sessions);
}

/* Alone, a call would have found its context cached. */
static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    Job alone = *job;
    alone.hit_tokens = MIN(job->thread->context_tokens, job->input_tokens - 1);
    job->notes[QUEUE][0] = standalone_s(&alone, job->replica);
}

static double horizon_s(const Self *self, const Job *job) {
    return fmax(self->alone_s[job->session->index] + job->idle_before_s + job->notes[QUEUE][0],
                1e-9);
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return -(cluster->now_s - job->session->start_s + job->notes[QUEUE][0]) / horizon_s(self, job);
}

static Drift drift(Cluster *cluster, Self *self, Job *job) {
    return (Drift){-1 / horizon_s(self, job), INFINITY};
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    self->alone_s[job->session->index] += job->notes[QUEUE][0];
}

const Rule queue_most_stretched = {
    STATE,
    .create = create,
    .on_dispatch = on_dispatch,
    .on_end = on_end,
    .rank = rank,
    .rank_follows = FOLLOWS_SESSION,
    .drift = drift,
};
