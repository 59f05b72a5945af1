/* Oracle: the call with the least run time left, knowing its true output length. */
#include "cluster/routing.h"

static double rank(Cluster *cluster, Self *self, Job *job) {
    const Replica *replica = job->replica;
    double left_s =
        (job->output_tokens - job->generated_tokens) * decode_step_s(replica, 1, job_tokens(job));
    bool is_displaced = job->was_admitted && !job->lease.replica && !job->source.replica;
    return left_s + (is_displaced ? restore_s(cluster, replica, job_tokens(job)) : job->owed_s);
}

const Rule queue_srpt = {.rank = rank, .displaces = true};
