#include "cluster/agent_chain.h"

/* Names are numbered as they first appear, and any beyond these share the last number. */
enum { MAX_AGENTS = 64 };

static int32_t agent_of(const Cluster *cluster, int32_t request) {
    return MIN(cluster->trace.agent[request], MAX_AGENTS - 1);
}

AgentChain agent_chain_create(Cluster *cluster) {
    AgentChain chain = {.agents = MIN(cluster->trace.agents, MAX_AGENTS)};
    ALLOCATE(cluster, chain.follows, chain.agents * chain.agents);
    ALLOCATE(cluster, chain.calls, chain.agents);
    ALLOCATE(cluster, chain.latest, cluster->trace.sessions);
    ALLOCATE(cluster, chain.threads, (int64_t)cluster->trace.sessions * chain.agents);
    return chain;
}

void agent_chain_on_arrival(Cluster *cluster, AgentChain *chain, Job *job) {
    int32_t agent = agent_of(cluster, job->request), *latest = &chain->latest[job->session->index];
    if (*latest) chain->follows[(*latest - 1) * chain->agents + agent]++;
    *latest = agent + 1;
    chain->calls[agent]++;
    agent_chain_threads(chain, job->session->index)[agent] = job->thread;
}

double agent_chain_chance(const Cluster *cluster, const AgentChain *chain, const Thread *thread) {
    if (thread->last_request < 0) return 0;
    int32_t session = cluster->trace.session[thread->last_request];
    int32_t agent = agent_of(cluster, thread->last_request), latest = chain->latest[session] - 1;
    if (agent_chain_threads(chain, session)[agent] != thread) return 0;
    return (double)chain->follows[latest * chain->agents + agent] / chain->calls[latest];
}
