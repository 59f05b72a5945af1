/* Which agent calls next in a session: a Markov chain over agent names, counted as the run goes. It
 * stands in for the workflow graph that logs do not declare. */
#ifndef AGENTTRACE_AGENT_CHAIN_H
#define AGENTTRACE_AGENT_CHAIN_H

#include "cluster/rule.h"

typedef struct {
    int32_t agents;
    int32_t *follows; /* agents x agents */
    int32_t *calls;   /* by agent; those that nothing followed are ends */
    int32_t *latest;  /* by session: 1 more than the agent of its latest call, or 0 */
    Thread **threads; /* sessions x agents: the latest of each */
} AgentChain;

AgentChain agent_chain_create(Cluster *cluster);
void agent_chain_on_arrival(Cluster *cluster, AgentChain *chain, Job *job);

/* The chance that the session's next call is this idle thread's. */
double agent_chain_chance(const Cluster *cluster, const AgentChain *chain, const Thread *thread);

static inline Thread **agent_chain_threads(const AgentChain *chain, int32_t session) {
    return &chain->threads[(int64_t)session * chain->agents];
}

#endif
