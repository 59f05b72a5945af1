/* Asks a Python function. experiment/cluster/python_router.py has the layout of the exchange. */
#include "cluster/routing.h"

enum { HEADER_FIELDS = 7, REPLICA_FIELDS = 8 };

struct Self {
    double *exchange;
};

static void create(Cluster *cluster, Self *self) {
    int64_t length = HEADER_FIELDS + (int64_t)REPLICA_FIELDS * cluster->replica_count;
    self->exchange = call_shared_f64(cluster->call, "router_exchange", length);
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    double *field = self->exchange;
    *field++ = pool.count;
    *field++ = job->request;
    *field++ = cluster->now_s;
    *field++ = job->thread->turns;
    *field++ = job->expected_output;
    *field++ = job->thread->replica ? job->thread->replica->index : -1;
    *field++ = job->thread->last_request < 0 ? -1 : cluster->now_s - job->thread->idle_since_s;
    for (int32_t i = 0; i < pool.count; i++) {
        Replica *replica = pool.replicas[i];
        *field++ = replica->index;
        *field++ = replica->requests;
        *field++ = replica->waiting_count;
        *field++ = cached_tokens(cluster, job, replica);
        *field++ = (double)replica->prefill_tokens;
        *field++ = kv_usage(replica);
        *field++ = expected_ttft_s(cluster, job, replica);
        *field++ = expected_tpot_s(job, replica);
    }
    call_back(cluster->call, "router_callback");
    double place = self->exchange[0];
    return place >= 0 && place < pool.count ? pool.replicas[(int32_t)place] : NULL;
}

const Rule router_python = {STATE, .create = create, .route = route};
