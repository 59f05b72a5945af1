/* Brings up the idle contexts with the highest predicted return rate, as many as would fit on the
 * GPU if those with a higher rate were all there, while no request waits. */
#include "cluster/returns.h"
#include "cluster/routing.h"

/* The latest threads of a replica that are looked at. */
enum { WINDOW = 64 };

struct Self {
    double tick_s, min_rate, max_usage;
    Returns returns;
    Heap wanted;
};

static void create(Cluster *cluster, Self *self) {
    self->returns = returns_read(cluster);
    if (cluster->tier_count) cluster->rules[PREFETCH].tick_s = self->tick_s;
}

static void fill(Cluster *cluster, Self *self, Replica *replica) {
    Link *link = replica->threads.previous;
    for (int seen = 0; link != &replica->threads && seen < WINDOW; link = link->previous, seen++) {
        Thread *thread = LIST_ITEM(link, Thread, on_replica);
        if (thread->in_flight || thread->held_on) continue;
        if (cluster->now_s - thread->idle_since_s > 4 / self->min_rate) break;
        double rate = returns_rate(cluster, &self->returns, thread);
        if (rate >= self->min_rate)
            heap_push(cluster->call, &self->wanted, (Entry){-rate, ++cluster->sequence, thread});
    }
    double room = (self->max_usage - kv_usage(replica)) * (double)replica->cache->capacity_blocks;
    while (self->wanted.count) {
        Thread *thread = heap_pop(&self->wanted).item;
        room -= cluster->prompts.blocks[thread->last_request];
        if (room >= 0) tiers_prefetch(cluster, thread, INT32_MAX);
    }
}

static void on_tick(Cluster *cluster, Self *self) {
    for (Replica *each = cluster->replicas; each < cluster->replicas + cluster->replica_count;
         each++)
        if (!each->waiting_count && each->tiers[0].channel.free_s <= cluster->now_s)
            fill(cluster, self, each);
}

const Rule prefetch_learned = {
    STATE_WITH(PARAMETER(tick_s), PARAMETER(min_rate), PARAMETER(max_usage)),
    .create = create,
    .on_tick = on_tick,
};
