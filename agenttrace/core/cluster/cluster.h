/* A cluster in time: the state that all its parts share.
 *
 * A request is released by its session (sessions.c), routed and let in (dispatch.c), queued
 * (waiting.c), given memory (memory.c, tiers.c) and stepped (engine.c, strides.c). simulate.c is
 * the event loop, and rule.h is how routers, queues, admission and prefetch plug in.
 * Times are in seconds. */
#ifndef AGENTTRACE_CLUSTER_H
#define AGENTTRACE_CLUSTER_H

#include "cache/policy.h"
#include "cluster/events.h"
#include "cluster/job.h"
#include "cluster/outcome.h"
#include "cluster/replica.h"

enum { MAX_REPLICAS = 65536 };

struct ActiveRule {
    const Rule *rule;
    Self *self;
    double tick_s; /* set by create: on_tick runs this often while any request is in flight */
    bool tick_is_due;
};

typedef struct Sessions Sessions;
typedef struct Foresight Foresight;

struct Cluster {
    Call *call;
    Prompts prompts;
    Trace trace;
    Outcome outcome;
    int32_t block_size, replica_count, tier_count;
    bool decoders_in_lockstep, starts_as_recorded;
    /* For a search's short runs: while there is room, replies take their blocks after a stride
     * and not within it. That evicts a little late, and saves most strides. */
    bool grows_late;
    double slo_ttft_s, slo_tpot_s;
    Replica *replicas;
    Session *sessions;
    Thread *threads;
    Tenant *tenants;
    ActiveRule rules[RULE_KINDS];
    int32_t queue_window; /* if a queue sets it: each choice ranks this many of the oldest afresh */
    Sessions *schedule;
    Foresight *foresight; /* only under Belady */

    double now_s;
    /* Ends of strides are most of the events and come soon, so they have a small heap apart. */
    Heap agenda, stride_ends;
    bool is_over; /* before every request has ended */
    uint64_t seed, draws, sequence, probe;
    Pool everyone, unplanned, entries, decoders;
    Link spare_jobs;
    bool *has_finished; /* by request */
    int32_t in_flight, admitted, finished, ended;
    int64_t finished_input_tokens, finished_output_tokens;
};

/* setup.c */
Cluster *cluster_create(Call *call);

static inline int32_t blocks_for(const Cluster *cluster, const Job *job, int32_t tokens) {
    return MAX(job->prompt_blocks, (tokens + cluster->block_size - 1) / cluster->block_size);
}

/* Some logs also give an id to the block that a prompt only partly fills. */
static inline int32_t job_whole_blocks(const Cluster *cluster, const Job *job) {
    return MIN(job->prompt_blocks, job->input_tokens / cluster->block_size);
}

static inline int32_t tokens_in(const Cluster *cluster, const Job *job, int32_t blocks) {
    return (int32_t)MIN((int64_t)blocks * cluster->block_size, job->input_tokens);
}

/* How long it takes to bring back `tokens` of evicted context. */
static inline double restore_s(const Cluster *cluster, const Replica *replica, double tokens) {
    if (!cluster->tier_count) return prefill_s(replica, 0, tokens);
    return channel_s(&replica->tiers[0].channel, tokens * replica->kv_bytes_per_token);
}

/* How many tokens the job's blocks have room for beyond those it knows. */
static inline int64_t spare_tokens(const Cluster *cluster, const Job *job) {
    return (int64_t)job->lease.blocks * cluster->block_size - job_tokens(job);
}

#endif
