/* PBKV's prefetch (arXiv 2605.06472): while a replica has no prefill, idle contexts are brought up
 * by their chance of being next, into room that no live workflow has, as fast as the link allows.
 *
 * Ours: the tick, and a Markov chain in place of its forecast. */
#include "cluster/agent_chain.h"
#include "cluster/routing.h"

struct Self {
    double tick_s, silence_s;
    AgentChain chain;
    Heap wanted;
};

static void create(Cluster *cluster, Self *self) {
    self->chain = agent_chain_create(cluster);
    if (cluster->tier_count) cluster->rules[PREFETCH].tick_s = self->tick_s;
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    agent_chain_on_arrival(cluster, &self->chain, job);
}

static void fill(Cluster *cluster, Self *self, Replica *replica) {
    int64_t room = cache_available_blocks(replica->cache);
    for (Link *link = replica->threads.previous; link != &replica->threads && room > 0;
         link = link->previous) {
        Thread *thread = LIST_ITEM(link, Thread, on_replica);
        int32_t request = thread->last_request;
        if (thread->in_flight || request < 0) continue;
        if (cluster->now_s - thread->idle_since_s > self->silence_s) break;
        if (ends_program(cluster, request)) continue;
        int32_t cached = cache_match(replica->cache, request);
        room -= cached;
        double chance = agent_chain_chance(cluster, &self->chain, thread);
        if (cached < cluster->prompts.blocks[request] && chance > 0)
            heap_push(cluster->call, &self->wanted, (Entry){-chance, ++cluster->sequence, thread});
    }
    double link_tokens =
        replica->tiers[0].channel.bytes_per_s * self->tick_s / replica->kv_bytes_per_token;
    room = (int64_t)fmin((double)room, link_tokens / cluster->block_size);
    while (self->wanted.count && room > 0)
        room -= tiers_prefetch(cluster, heap_pop(&self->wanted).item, room);
    self->wanted.count = 0;
}

static void on_tick(Cluster *cluster, Self *self) {
    for (Replica *each = cluster->replicas; each < cluster->replicas + cluster->replica_count;
         each++)
        if (!each->prefill_tokens) fill(cluster, self, each);
}

const Rule prefetch_pbkv = {
    STATE_WITH(PARAMETER(tick_s), PARAMETER(silence_s)),
    .create = create,
    .on_arrival = on_arrival,
    .on_tick = on_tick,
};
