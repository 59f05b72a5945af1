/* A request from its arrival to its end. */
#ifndef AGENTTRACE_CLUSTER_JOB_H
#define AGENTTRACE_CLUSTER_JOB_H

#include "cluster/heap.h"
#include "cluster/tournament.h"
#include "cluster/trace.h"

/* A request's memory on one replica. Blocks join the tree once computed; until then, and for
 * decoded tokens always, their room is reserved. */
typedef struct {
    int32_t blocks; /* those up to `tip`, and the rest reserved */
    Replica *replica;
    Run *tip;
    Run *host_tip; /* what it holds in a tier that keeps running prompts */
    /* Of the prompt, at any level, when it was admitted. They differ only under a hybrid model. */
    int32_t reused_blocks, matched_blocks;
    int64_t state_blocks; /* reserved for its window or state, and the checkpoint to come */
    bool has_saved;
} Lease;

/* A request in flight. */
struct Job {
    Link link; /* in one list at a time: held by admission, waiting, or spare */
    int32_t request, input_tokens, prompt_blocks;
    int32_t output_tokens; /* the future: for the engine and oracles alone */
    int32_t generated_tokens;
    int32_t computed_tokens, chunk_tokens; /* while it prefills */
    bool is_prefilling, was_admitted;
    bool is_resting; /* it keeps its memory, but steps leave it out: see turns.h */
    double service_s;
    Lease lease; /* Each step reads the fields up to this one's `blocks`, so they lie together. */
    double resting_since_s;
    Session *session;
    Thread *thread;
    Tenant *tenant;
    double expected_output; /* predicted, or else the mean of the outputs so far */
    double arrival_s, queued_s, leased_s, decoding_since_s;
    double idle_before_s; /* the recorded gaps on the way from its session's start */

    Replica *replica, *decoder;
    Extra *kept_reply;   /* while it is preempted, and its reply's blocks are still cached */
    Lease source;        /* on the prefill replica, until its KV has been transferred */
    int32_t hit_tokens;  /* expected when routed, actual once admitted */
    int32_t owed_tokens; /* its part of the replica's prefill_tokens */
    double owed_s;
    Contender contender;
    Heap tenant_line;            /* while it contends for its tenant: itself and those behind it */
    double notes[RULE_KINDS][4]; /* each rule's own, zeroed on arrival */
};

static inline int32_t job_tokens(const Job *job) {
    return job->input_tokens + job->generated_tokens;
}

#endif
