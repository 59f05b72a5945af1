/* HexGen-Flow's dispatcher (arXiv 2505.05286): a blend of the call's run time on a replica and the
 * work that the replica already has.
 *
 * The equal default weights are ours. */
#include "cluster/routing.h"

struct Self {
    double run_weight;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double step_s = decode_step_s(replica, 1, job->input_tokens);
    double run_s = own_prefill_s(cluster, job, replica) + job->expected_output * step_s;
    return self->run_weight * run_s + (1 - self->run_weight) * backlog_s(replica);
}

const Rule router_hexgen_flow = {STATE_WITH(PARAMETER(run_weight)), .cost = cost};
