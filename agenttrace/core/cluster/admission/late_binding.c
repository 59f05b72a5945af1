/* A request whose context is gone can go anywhere, so it waits at the gateway for the first replica
 * that has room, rather than in one replica's queue. The least prefill goes first. */
#include "cluster/routing.h"

struct Self {
    double hit_threshold, aging, tick_s;
    Heap held;
    bool has_timer;
};

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    bool is_alike = replica->role == job->replica->role && replica_can_serve(cluster, replica, job);
    int64_t room = cache_available_blocks(replica->cache) - replica->queued_blocks;
    if (!is_alike || (room < blocks_for(cluster, job, job->input_tokens) && kv_demand(replica) > 0))
        return INFINITY;
    return own_prefill_s(cluster, job, replica) * (1 + replica->requests) + replica->prefill_s;
}

/* Room also comes when a hold runs out, which no hook reports, hence the timer. */
static void release(Cluster *cluster, Self *self) {
    while (self->held.count) {
        Job *job = self->held.entries[0].item;
        cluster->probe++;
        Replica *replica = cheapest(cluster, self, job, cluster->everyone, cost);
        if (!replica) break;
        heap_pop(&self->held);
        job_dispatch(cluster, job, replica);
    }
    if (!self->held.count || self->has_timer) return;
    self->has_timer = true;
    set_timer(cluster, ADMISSION, cluster->now_s + self->tick_s, NULL);
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Replica *routed = job->replica;
    if (reachable_tokens(cluster, job, routed) >= self->hit_threshold * job->input_tokens)
        return ADMIT;
    if (!self->held.count && cost(cluster, self, job, routed) < INFINITY) return ADMIT;
    hold_end(cluster, job->thread);
    double rank = own_prefill_s(cluster, job, routed) + self->aging * job->arrival_s;
    heap_push(cluster->call, &self->held, (Entry){rank, ++cluster->sequence, job});
    release(cluster, self);
    return HOLD;
}

static void on_timer(Cluster *cluster, Self *self, void *item) {
    self->has_timer = false;
    release(cluster, self);
}

const Rule admission_late_binding = {
    STATE_WITH(PARAMETER(hit_threshold), PARAMETER(aging), PARAMETER(tick_s)),
    .admit = admit,
    .on_timer = on_timer,
};
