/* A cluster in time: what its parts know of one another.
 *
 * A request is released by its session (sessions.c), routed and let in (dispatch.c), queued
 * (waiting.c), given memory (memory.c, tiers.c) and stepped (engine.c). simulate.c is the event
 * loop, and rule.h is how routers, queues, admission and prefetch plug in. Times are in seconds. */
#ifndef AGENTTRACE_CLUSTER_H
#define AGENTTRACE_CLUSTER_H

#include <math.h>

#include "cluster/heap.h"
#include "cache/list.h"
#include "cache/policy.h"

enum { MAX_TIERS = 4, MAX_REPLICAS = 65536, MAX_REQUEST_TOKENS = 1 << 29, NO_MODEL = -1 };

typedef struct Cluster Cluster;
typedef struct Replica Replica;
typedef struct Rule Rule;
typedef struct Self Self; /* a rule's own state; each rule's file defines it */

typedef enum { ROUTER, QUEUE, ADMISSION, PREFETCH, RULE_KINDS } RuleKind;
typedef enum { ROLE_BOTH, ROLE_PREFILL, ROLE_DECODE } Role;
typedef enum { SERVED, TOO_LARGE, TURNED_AWAY } Fate;

/* Events of one moment happen in this order. Replicas form their next batch after all of them. */
typedef enum {
    EVENT_STRIDE_END,
    EVENT_KV_READY,
    EVENT_HOLD_END,
    EVENT_SESSION_START,
    EVENT_ARRIVAL,
    EVENT_ENQUEUE,
    EVENT_TIMER, /* plus a RuleKind */
    EVENT_TICK = EVENT_TIMER + RULE_KINDS,
} EventKind;

typedef struct {
    const Rule *rule;
    Self *self;
    double tick_s; /* set by create: on_tick runs this often while any request is in flight */
    bool tick_is_due;
} ActiveRule;

/* Columns by request. A rule may read `calls_tool` and `tool` only of a finished request. */
typedef struct {
    const int32_t *input_tokens, *output_tokens, *session, *thread, *tenant, *agent, *model;
    const int32_t *calls_tool; /* 0, 1, or -1 where the log does not say */
    const int32_t *tool;
    const double *time_s;
    const double *predicted_output; /* NULL without a predictor */
    int32_t sessions, threads, tenants, agents, tools;
} Trace;

typedef struct {
    int32_t index, first_request, unfinished;
    int32_t rank;   /* in order of start; -1 before it */
    double start_s; /* simulated */
    double shift_s; /* simulated less recorded time, at its latest arrival */
    double deadline_s;
} Session;

typedef struct {
    int32_t index, in_flight;
    int64_t generated_tokens;
} Tenant;

/* One context on one model: the unit that comes back for its cached prompt. */
typedef struct {
    int32_t index, turns, in_flight;
    int32_t last_request; /* the latest to finish; -1 before that */
    int32_t context_tokens;
    double idle_since_s;
    Replica *replica; /* where its latest request went */
    Replica *finished_on;
    Link on_replica;
    double prefetched_s; /* when a prefetch of its blocks ends */

    /* A hold keeps its blocks pinned between requests. */
    Run *held;
    Replica *held_on;
    const ActiveRule *holder;
    Link among_holds;
    uint64_t hold_end_event;
} Thread;

/* A request's memory on one replica. Blocks join the tree once computed; until then, and for
 * decoded tokens always, their room is reserved. */
typedef struct {
    Replica *replica;
    Run *tip;
    int32_t reserved_blocks;
} Lease;

/* A request in flight. */
typedef struct {
    Link link; /* in one list at a time: held by admission, waiting, or spare */
    int32_t request, input_tokens, prompt_blocks;
    int32_t output_tokens; /* the future: for the engine and oracles alone */
    int32_t generated_tokens;
    int32_t computed_tokens, chunk_tokens; /* while it prefills */
    bool is_prefilling, was_admitted;
    Session *session;
    Thread *thread;
    Tenant *tenant;
    double expected_output; /* predicted, or else the mean of the outputs so far */
    double arrival_s, queued_s, leased_s, decoding_since_s, service_s;
    double idle_before_s; /* the recorded gaps on the way from its session's start */

    Replica *replica, *decoder;
    Lease lease;
    Lease source;        /* on the prefill replica, until its KV has been transferred */
    int32_t hit_tokens;  /* expected when routed, actual once admitted */
    int32_t owed_tokens; /* its part of the replica's prefill_tokens */
    double owed_s;
    double notes[RULE_KINDS][4]; /* each rule's own, zeroed on arrival */
} Job;

/* A step takes step_s + token_s x its tokens + attention_s x the pairs of tokens that its prefills
 * attend over + kv_read_s x the context tokens of its decodes. */
typedef struct {
    double step_s, token_s, attention_s, kv_read_s;
} Cost;

/* One transfer at a time, first come first served. */
typedef struct {
    double bytes_per_s, latency_s, free_s;
} Channel;

typedef struct {
    Cache *cache; /* the same for every replica if the tier is cluster-wide */
    Channel channel;
} Tier;

/* `steps` steps with one batch, each growth_s longer than the last. */
typedef struct {
    int32_t steps; /* 0 while the replica is idle */
    double start_s, first_s, growth_s;
    double own_first_s; /* first_s but for a barrier */
    uint64_t end_event;
} Stride;

struct Replica {
    int32_t index, model, step_tokens, max_running;
    Role role;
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
    Link preempted, waiting;
    Heap ranked; /* takes the place of `waiting` when ranks never change */
    Link holds;
    double blocked_until_s; /* the queue's head does not fit, and nothing has changed since */
    Stride stride;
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

/* What Python receives. */
typedef struct {
    /* By request. */
    double *arrival_s, *admitted_s, *first_token_s, *transferred_s, *finish_s, *idle_before_s;
    int32_t *fate, *replica, *decoder, *admission_rank, *hit_blocks, *preemptions;
    /* By level: the GPU, then each tier. */
    int64_t *level_hit_tokens;
    /* By replica. */
    double *busy_s;
    /* Totals. */
    double *recomputed_tokens, *loaded_bytes, *stored_bytes, *prefetched_bytes, *transferred_bytes;
} Outcome;

typedef struct Sessions Sessions;
typedef struct Foresight Foresight;

struct Cluster {
    Call *call;
    Prompts prompts;
    Trace trace;
    Outcome outcome;
    int32_t block_size, replica_count, tier_count;
    bool decoders_in_lockstep, starts_as_recorded;
    double slo_ttft_s, slo_tpot_s;
    Replica *replicas;
    Session *sessions;
    Thread *threads;
    Tenant *tenants;
    ActiveRule rules[RULE_KINDS];
    int32_t queue_window; /* a queue that re-ranks looks at this many of the oldest */
    Sessions *schedule;
    Foresight *foresight; /* only under Belady */

    double now_s;
    Heap agenda;
    uint64_t seed, draws, sequence, probe;
    Pool everyone, unplanned, entries, decoders;
    Link spare_jobs;
    bool *has_finished; /* by request */
    int32_t in_flight, admitted, finished, ended;
    int64_t finished_input_tokens, finished_output_tokens;
};

/* setup.c */
Cluster *cluster_create(Call *call);

/* simulate.c. Returns the event's identity; an owner cancels it by forgetting that. */
uint64_t cluster_schedule(Cluster *cluster, EventKind kind, double at_s, void *item);
void cluster_schedule_arrival(Cluster *cluster, int32_t request, double at_s);
void cluster_start_ticks(Cluster *cluster);
/* Something changed that may let the replica admit a request. */
void replica_wake(Cluster *cluster, Replica *replica);

/* sessions.c */
void sessions_create(Cluster *cluster);
void sessions_start_next(Cluster *cluster);
void sessions_on_end(Cluster *cluster, const Job *job);

/* dispatch.c */
void job_arrive(Cluster *cluster, int32_t request);
/* Sends a job that admission held, to where it was routed if `replica` cannot serve it. */
void job_dispatch(Cluster *cluster, Job *job, Replica *replica);
/* Moves the next waiting job that has not yet begun, if there is one and `to` can serve it. */
void job_steal(Cluster *cluster, Replica *from, Replica *to);
void job_owe_prefill(Job *job, int32_t tokens);
void job_hand_over(Cluster *cluster, Job *job);
void job_finish(Cluster *cluster, Job *job);
bool replica_can_serve(const Cluster *cluster, const Replica *replica, const Job *job);
/* The decode replicas that could take over from `prefiller`. Valid until the next call. */
Pool cluster_decoders(Cluster *cluster, const Job *job, const Replica *prefiller);

/* waiting.c */
void waiting_add(Cluster *cluster, Job *job);
void waiting_add_preempted(Cluster *cluster, Job *job);
Job *waiting_head(Cluster *cluster, Replica *replica);
void waiting_remove_head(Cluster *cluster, Job *head);
double job_rank(Cluster *cluster, Job *job);

/* engine.c */
void replica_plan(Cluster *cluster, Replica *replica);
void replica_cut_stride(Cluster *cluster, Replica *replica);
void replica_end_stride(Cluster *cluster, Replica *replica);
void job_on_kv_ready(Cluster *cluster, Job *job);

/* memory.c */
Cache *cache_at_now(const Cluster *cluster, Cache *cache);
int64_t job_missing_blocks(const Cluster *cluster, const Job *job, const Replica *replica);
void lease_open(Cluster *cluster, Job *job);
void lease_publish(Cluster *cluster, const Job *job, Lease *lease, int32_t blocks);
void lease_close(Cluster *cluster, const Job *job, Lease *lease);
/* Tells the caches of the replica that prefilled a request that it has finished on its decoder. */
void prefiller_on_finish(Cluster *cluster, Replica *prefiller, const Job *job);
/* Pins what the replica has of the request's prompt for its thread, until `until_s`, or if the
 * thread's next request comes sooner, until that is admitted. */
void hold_begin(Cluster *cluster, RuleKind holder, Replica *replica, int32_t request,
                double until_s);
void hold_end(Cluster *cluster, Thread *thread);
/* Ends the hold of least worth; for a waiting job, only one that yields to it. */
bool holds_give_way(Cluster *cluster, Replica *replica, Job *waiting);

/* tiers.c */
double channel_send(Cluster *cluster, Channel *channel, double bytes, double from_s);
/* Extends the job's hit from lower tiers, and returns when those blocks will have come. */
double tiers_load(Cluster *cluster, Job *job, int32_t *hit_blocks);
void tiers_store(Cluster *cluster, Replica *replica, int32_t request);
/* Copies an idle thread's last prompt up to its replica, adding at most `max_blocks`. Returns
 * how many it added. */
int32_t tiers_prefetch(Cluster *cluster, Thread *thread, int64_t max_blocks);

/* foresight.c */
Cache *foresight_cache(Cluster *cluster, int64_t capacity_blocks, bool may_decline);
/* The request's arrival has been fixed, or it has been admitted or rejected. */
void foresight_update(Cluster *cluster, int32_t request, bool is_past);

static inline int32_t blocks_for(const Cluster *cluster, const Job *job, int32_t tokens) {
    return MAX(job->prompt_blocks, (tokens + cluster->block_size - 1) / cluster->block_size);
}

static inline int32_t job_tokens(const Job *job) {
    return job->input_tokens + job->generated_tokens;
}

static inline int32_t tokens_in(const Cluster *cluster, const Job *job, int32_t blocks) {
    return (int32_t)MIN((int64_t)blocks * cluster->block_size, job->input_tokens);
}

/* The arithmetic of computing tokens `from` to `to` of one prompt. */
static inline double compute_s(const Cost *cost, double from, double to) {
    return (to - from) * (cost->token_s + cost->attention_s * (from + to) / 2);
}

/* How long that prefill takes on an otherwise idle replica. */
static inline double prefill_s(const Replica *replica, double from, double to) {
    return compute_s(&replica->cost, from, to) +
           replica->cost.step_s * ceil((to - from) / replica->step_tokens);
}

static inline double channel_s(const Channel *channel, double bytes) {
    return channel->latency_s + bytes / channel->bytes_per_s;
}

/* How long it takes to bring back `tokens` of evicted context. */
static inline double restore_s(const Cluster *cluster, const Replica *replica, double tokens) {
    double again_s = prefill_s(replica, 0, tokens);
    if (!cluster->tier_count) return again_s;
    double load_s = channel_s(&replica->tiers[0].channel, tokens * replica->kv_bytes_per_token);
    return MIN(again_s, load_s);
}

#endif
