/* Turns a request away at once if its first token would be late, or if it and the requests already
 * there would not fit once each has generated its 90th-percentile output. */
#include "cluster/routing.h"

struct Self {
    double max_usage;
    const double *output_p90;
};

static void create(Cluster *cluster, Self *self) {
    self->output_p90 = request_column(cluster, "predicted_output_p90");
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Replica *replica = job->replica;
    double tokens = (double)(job_missing_blocks(cluster, job, replica) * cluster->block_size) +
                    self->output_p90[job->request];
    for (int32_t place = 0; place < replica->running_count; place++) {
        const Job *other = replica->running[place];
        tokens += fmax(0, self->output_p90[other->request] - other->generated_tokens);
    }
    bool fits = kv_demand(replica) + tokens / capacity_tokens(cluster, replica) <= self->max_usage;
    return fits && expected_ttft_s(cluster, job, replica) <= cluster->slo_ttft_s ? ADMIT : REJECT;
}

const Rule admission_early_rejection = {STATE_WITH(PARAMETER(max_usage)), .create = create,
                                        .admit = admit};
