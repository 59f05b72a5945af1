/* HexAGenT's placement (arXiv 2605.16637): the prefill and decode replicas, chosen together, that
 * would finish the call first. A decoder without room counts the wait for it.
 *
 * The estimate of the finish is ours. */
#include "cluster/routing.h"

struct Self {
    Replica *decoder; /* the best so far for this model */
    double decoder_s;
};

static double decode_s(Cluster *cluster, const Job *job, const Replica *replica) {
    double step_s = expected_tpot_s(job, replica);
    double wait_s = free_tokens(cluster, replica) < job->input_tokens
                        ? step_s * replica->expected_output / MAX(1, replica->running_count)
                        : 0;
    return wait_s + step_s * job->expected_output;
}

static double after_prefill_s(Cluster *cluster, Self *self, const Job *job, Replica *decoder) {
    double tokens = job->input_tokens - cached_tokens(cluster, job, decoder);
    return MAX(0, decoder->inbound.free_s - cluster->now_s) +
           channel_s(&decoder->inbound, tokens * decoder->kv_bytes_per_token) +
           decode_s(cluster, job, decoder);
}

static void find_decoder(Cluster *cluster, Self *self, const Job *job, const Replica *prefiller) {
    if (self->decoder && self->decoder->model == prefiller->model) return;
    Pool decoders = cluster_decoders(cluster, job, prefiller);
    self->decoder = cheapest(cluster, self, job, decoders, after_prefill_s);
    self->decoder_s = after_prefill_s(cluster, self, job, self->decoder);
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double ttft_s = expected_ttft_s(cluster, job, replica);
    if (replica->role != ROLE_PREFILL) return ttft_s + decode_s(cluster, job, replica);
    find_decoder(cluster, self, job, replica);
    return ttft_s + self->decoder_s;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    self->decoder = NULL;
    Replica *chosen = cheapest(cluster, self, job, pool, cost);
    if (chosen->role == ROLE_PREFILL) find_decoder(cluster, self, job, chosen);
    job->decoder = self->decoder;
    return chosen;
}

const Rule router_hexagent = {STATE, .route = route};
