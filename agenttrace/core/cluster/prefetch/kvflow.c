/* KVFlow's prefetch (arXiv 2507.07400): while one agent runs, the context of the other agent that
 * is likeliest to be called next is brought up.
 *
 * A Markov chain stands in for the declared graph. */
#include "cluster/agent_chain.h"

struct Self {
    double min_chance;
    AgentChain chain;
};

static void create(Cluster *cluster, Self *self) { self->chain = agent_chain_create(cluster); }

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    agent_chain_on_arrival(cluster, &self->chain, job);
}

static void on_admit(Cluster *cluster, Self *self, Job *job) {
    Thread **threads = agent_chain_threads(&self->chain, job->session->index), *next = NULL;
    double highest = self->min_chance;
    for (int32_t agent = 0; agent < self->chain.agents; agent++) {
        if (!threads[agent] || threads[agent]->in_flight) continue;
        double chance = agent_chain_chance(cluster, &self->chain, threads[agent]);
        if (chance > highest) highest = chance, next = threads[agent];
    }
    if (next) tiers_prefetch(cluster, next, INT32_MAX);
}

const Rule prefetch_kvflow = {
    STATE_WITH(PARAMETER(min_chance)),
    .create = create,
    .on_arrival = on_arrival,
    .on_admit = on_admit,
};
