/* NVIDIA Dynamo's KV router: the blocks that would wait for prefill, plus those in use.
 *
 * Its softmax is left out. */
#include "cluster/routing.h"

struct Self {
    double prefill_weight, host_credit, disk_credit;
};

static double credited_tokens(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    int32_t reached = cached_tokens(cluster, job, replica);
    double credit = reached;
    for (int32_t level = 0; level < cluster->tier_count; level++) {
        int32_t tokens = tier_tokens(cluster, job, &replica->tiers[level]);
        if (tokens <= reached) continue;
        credit += (tokens - reached) * (level ? self->disk_credit : self->host_credit);
        reached = tokens;
    }
    return credit;
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double prefill_tokens = (double)replica->prefill_tokens + job->input_tokens -
                            credited_tokens(cluster, self, job, replica);
    /* With nothing cached, nothing is shared with the running requests either. */
    int64_t own_blocks = cached_tokens(cluster, job, replica)
                             ? job_missing_blocks(cluster, job, replica)
                             : blocks_for(cluster, job, job->input_tokens);
    return self->prefill_weight * prefill_tokens / cluster->block_size +
           (double)(used_blocks(replica) + replica->queued_blocks + own_blocks);
}

const Rule router_dynamo = {
    STATE_WITH(PARAMETER(prefill_weight), PARAMETER(host_credit), PARAMETER(disk_credit)),
    .cost = cost,
};
