/* CacheWise's order (arXiv 2606.16824): the request that needs the fewest new blocks. One that has
 * waited too long goes before all that have not.
 *
 * That guard is ours, and `--system cachewise` turns it off. So is the window of oldest requests.
 */
#include "cluster/rule.h"

struct Self {
    double max_wait_s, window;
};

static void create(Cluster *cluster, Self *self) {
    cluster->queue_window = (int32_t)fmax(1, fmin(self->window, INT32_MAX));
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    if (cluster->now_s - job->queued_s > self->max_wait_s) return -1;
    return blocks_for(cluster, job, job_tokens(job)) -
           cache_match(job->replica->cache, job->request);
}

const Rule queue_fewest_new_blocks = {
    STATE_WITH(PARAMETER(max_wait_s), PARAMETER(window)),
    .create = create,
    .rank = rank,
};
