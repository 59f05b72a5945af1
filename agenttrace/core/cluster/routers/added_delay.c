/* The seconds that a request would add to its own and others' latency: its prefill, which also
 * stalls the requests beside it and takes memory from them, the prefills ahead, and its decode. */
#include "cluster/routing.h"

struct Self {
    double stall_weight, memory_weight, backlog_weight, decode_weight;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double crowding =
        self->stall_weight * replica->requests + self->memory_weight * kv_demand(replica);
    return replica->network_delay_s + activation_wait_s(cluster, replica, replica->requests) +
           own_prefill_s(cluster, job, replica) * (1 + crowding) +
           self->backlog_weight * replica->prefill_s +
           self->decode_weight * job->expected_output * expected_tpot_s(job, replica);
}

const Rule router_added_delay = {
    STATE_WITH(PARAMETER(stall_weight), PARAMETER(memory_weight), PARAMETER(backlog_weight),
               PARAMETER(decode_weight)),
    .cost = cost,
};
