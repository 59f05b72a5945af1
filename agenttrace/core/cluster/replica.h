/* One engine: its settings, its load, its queue and its batch. Under data parallelism, each rank of
 * an engine is a Replica of its own, and they take their steps together. */
#ifndef AGENTTRACE_CLUSTER_REPLICA_H
#define AGENTTRACE_CLUSTER_REPLICA_H

#include <math.h>

#include "cluster/cost.h"
#include "cluster/tiers.h"
#include "cluster/tournament.h"

typedef enum { ROLE_BOTH, ROLE_PREFILL, ROLE_DECODE } Role;

/* `steps` steps with one batch, each growth_s longer than the last. */
typedef struct {
    int32_t steps; /* 0 while the replica is idle */
    double start_s, first_s, growth_s;
    double own_first_s; /* first_s but for a barrier */
    uint64_t end_event;
} Stride;

struct Replica {
    int32_t index, model, step_tokens, long_prefill_tokens, max_running;
    int32_t context_limit; /* the longest prompt that it takes; a decoder takes any */
    Role role;
    Replica *lead; /* the first of its engine's ranks, which has the stride of them all */
    int32_t ranks;
    bool is_addressed; /* the router chooses the rank; otherwise the engine does, by load */
    Cost cost;
    double kv_bytes_per_token, network_delay_s, sleep_after_s, activation_s;
    int64_t longest_request_blocks; /* that it, or a decoder behind it, can finish */
    Cache *cache;
    Tier tiers[MAX_TIERS];
    Channel inbound; /* from prefill replicas */

    /* Load, of all that was sent here and has not left. */
    int32_t requests;
    int64_t context_tokens, prefill_tokens, queued_blocks;
    double prefill_s, expected_output;
    uint64_t last_chosen;
    Link threads; /* most recently active last */

    Job **running; /* in order of admission */
    int32_t running_count, running_room, loading_count, waiting_count;
    int32_t prefilling_count; /* of those that run */
    Link preempted, waiting;
    Tournament ranked; /* takes the place of `waiting` under a rank with no window */
    Link holds;
    bool hides_holds;       /* its metrics count held blocks as free */
    double blocked_until_s; /* the queue's head does not fit, and nothing has changed since */
    int32_t turn_streams, turn_steps; /* those that do not rest, and the steps left to them */
    Stride stride;
    Batch batch; /* this rank's part, while a stride is being timed */
    bool needs_batch;
    double busy_since_s, idle_since_s, awake_s;

    /* The latest look at the cache for a router. */
    uint64_t probe;
    int32_t probed_blocks;
};

typedef struct {
    Replica **replicas;
    int32_t count;
} Pool;

/* How long that prefill takes on an otherwise idle replica. */
static inline double prefill_s(const Replica *replica, double from, double to) {
    const Cost *cost = &replica->cost;
    double steps = ceil((to - from) / replica->step_tokens);
    double chunk_tokens = (to - from) / fmax(1, steps);
    double mean_prefix_tokens = from + replica->step_tokens * (steps - 1) / 2;
    double each_s = weights_s(cost, chunk_tokens) + cost->prefix_token_s * mean_prefix_tokens;
    double least_s = chunk_tokens > GRAPH_TOKENS ? cost->launch_s : 0;
    return fmax(compute_s(cost, from, to) + each_s * steps, least_s * steps);
}

#endif
