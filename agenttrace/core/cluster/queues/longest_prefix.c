/* SGLang's lpm: the longest cached prefix first.
 *
 * Ours: only the oldest `window` requests are compared. */
#include "cluster/rule.h"

struct Self {
    double window;
};

static void create(Cluster *cluster, Self *self) {
    cluster->queue_window = (int32_t)fmax(1, fmin(self->window, INT32_MAX));
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return -cache_match(job->replica->cache, job->request);
}

const Rule queue_longest_prefix = {
    STATE_WITH(PARAMETER(window)),
    .create = create,
    .rank = rank,
};
