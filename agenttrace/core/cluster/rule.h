/* A router, queue order, admission rule or prefetch rule.
 *
 * routers/NAME.c defines `const Rule router_NAME`, and likewise queues/, admission/ and prefetch/.
 * A line in agenttrace/experiment/cluster gives it a public name, its parameters and its inputs.
 * A rule sees only what is known when it decides, unless it is marked as an oracle. Any hook may be
 * NULL. */
#ifndef AGENTTRACE_RULE_H
#define AGENTTRACE_RULE_H

#include "cluster/cluster.h"
#include "cluster/dispatch.h"
#include "cluster/memory.h"
#include "cluster/waiting.h"

#ifdef __GNUC__
/* Hooks share their signatures, and few use all that they are given. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

typedef enum { ADMIT, HOLD, REJECT } Verdict;

typedef enum {
    FOLLOWS_NOTHING,
    FOLLOWS_SESSION, /* a request of the session ends, or one of its holds begins or ends */
    FOLLOWS_TENANT,  /* a request of the tenant arrives, is admitted, generates or ends */
} RankFollows;

typedef struct {
    const char *name;
    size_t offset;
} Parameter;

typedef void JobHook(Cluster *cluster, Self *self, Job *job);
typedef double Score(Cluster *cluster, Self *self, const Job *job, Replica *replica);

struct Rule {
    size_t state_bytes;
    const Parameter *parameters;
    void (*create)(Cluster *cluster, Self *self);

    /* A job reaches the cluster; is sent to a replica; first enters a batch; leaves for good.
     * Its thread's record is of earlier requests until on_end, which a rejected job gets too. */
    JobHook *on_arrival, *on_dispatch, *on_admit, *on_end;
    void (*on_tick)(Cluster *cluster, Self *self);
    void (*on_timer)(Cluster *cluster, Self *self, void *item);

    /* A router gives `route`, or just a `cost` to minimize. With split pools it may also choose the
     * decoder when prefill ends, or set job->decoder before; the default is the emptiest. */
    Replica *(*route)(Cluster *cluster, Self *self, Job *job, Pool pool);
    Score *cost;
    Replica *(*route_decode)(Cluster *cluster, Self *self, Job *job, Pool decoders);

    /* A queue serves the lowest rank, oldest first on ties. If it `displaces`, a running job gives
     * way to one of lower rank. A waiting job's rank is taken on joining, and again when what it
     * follows changes or its drift runs out. A rank that hangs on anything else, such as the cache,
     * needs cluster->queue_window. */
    double (*rank)(Cluster *cluster, Self *self, Job *job);
    bool displaces;
    RankFollows rank_follows;
    Drift (*drift)(Cluster *cluster, Self *self, Job *job);
    /* With FOLLOWS_TENANT: the fixed order that `rank` gives one tenant's jobs, if not by age. */
    double (*rank_in_tenant)(Cluster *cluster, Self *self, Job *job);

    /* For a queue: the most tokens of a prefill in the next step. Some running job must get one. */
    int32_t (*chunk_limit)(Cluster *cluster, Self *self, const Job *job);
    /* Or it admits jobs and shares out the budget itself, through cluster/engine.h, and returns the
     * most steps for which that plan holds. */
    int32_t (*plan_prefills)(Cluster *cluster, Self *self, Replica *replica, int32_t budget,
                             bool may_admit);

    /* Asked after routing. Who answers HOLD must call job_dispatch in the end. */
    Verdict (*admit)(Cluster *cluster, Self *self, Job *job);

    /* For a rule that holds KV. Holds of least worth end first when running requests need room,
     * or when nothing can run; one that yields also ends to let that waiting job in. */
    double (*hold_worth)(Cluster *cluster, Self *self, Thread *thread);
    bool (*hold_yields)(Cluster *cluster, Self *self, Thread *thread, Job *waiting);
    /* For a queue: rather than end a hold that will run out, its replica stands idle. */
    bool holds_are_firm;
};

/* In a Rule: the size of `struct Self`, and those of its doubles that Python sets. */
#define STATE .state_bytes = sizeof(Self)
#define PARAMETER(name) {#name, offsetof(Self, name)}
#define STATE_WITH(...)                                                                            \
    STATE, .parameters = (const Parameter[]) { __VA_ARGS__, {NULL, 0} }

#define NOTIFY_RULES(cluster, hook, job)                                                           \
    for (ActiveRule *each = (cluster)->rules; each < (cluster)->rules + RULE_KINDS; each++)        \
        if (each->rule->hook) each->rule->hook(cluster, each->self, job)

void rules_create(Cluster *cluster);

static inline void set_timer(Cluster *cluster, RuleKind kind, double at_s, void *item) {
    cluster_schedule(cluster, (EventKind)(EVENT_TIMER + (int)kind), at_s, item);
}

/* Zeroed memory for `count` of what `pointer` points to. */
#define ALLOCATE(cluster, pointer, count)                                                          \
    ((pointer) = call_alloc((cluster)->call, count, sizeof *(pointer)))

static inline Job *first_job(const Link *list) { return LIST_ITEM(list->next, Job, link); }

/* The drift of a rank that changes once, at `change_s`. */
static inline Drift steady_until(const Cluster *cluster, double change_s) {
    return (Drift){0, change_s > cluster->now_s ? change_s : INFINITY};
}

static inline bool was_served(const Cluster *cluster, const Job *job) {
    return cluster->outcome.fate[job->request] == SERVED;
}

/* A reply with no tool call hands back to the user: the only notice of an end that a log gives. */
static inline bool ends_program(const Cluster *cluster, int32_t finished_request) {
    return cluster->trace.calls_tool[finished_request] == 0;
}

/* A column by request of finite numbers that are not negative. */
const double *request_column(Cluster *cluster, const char *name);

uint64_t mix_bits(uint64_t value);
/* Seeded; from 0 up to but not including 1. */
double random_share(Cluster *cluster);

#endif
