/* Maestro (arXiv 2606.12950): of the replicas with room for the predicted KV and a margin, the one
 * with the least delay from the network, activating the model, and disturbing its other work. The
 * margin follows how far outputs have run past their predictions.
 *
 * Ours: the terms are added in seconds, and a replica has one model. */
#include "cluster/routing.h"

struct Self {
    double margin_rate;
    double margin;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double tokens = job->input_tokens + job->expected_output * (1 + self->margin);
    if (tokens > free_tokens(cluster, replica)) return INFINITY;
    double disruption_s = own_prefill_s(cluster, job, replica) * replica->requests;
    return expected_ttft_s(cluster, job, replica) + disruption_s;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    Replica *fitting = cheapest(cluster, self, job, pool, cost);
    return fitting ? fitting : emptiest(cluster, pool);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job)) return;
    double shortfall = fmax(0, job->generated_tokens / job->expected_output - 1);
    self->margin += self->margin_rate * (shortfall - self->margin);
}

const Rule router_maestro = {STATE_WITH(PARAMETER(margin_rate)), .route = route, .on_end = on_end};
