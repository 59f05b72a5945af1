/* Oracle: Belady's rule for a cluster, where the order of requests is not known in advance.
 *
 * A leaf is keyed by when the next request for its last block arrives: exactly once that is fixed,
 * and before then by the recorded time moved with its session. That request may be served
 * elsewhere, so each leaf is listed under it and keyed again when news of it comes. It does not
 * know where requests will go, so it is a clairvoyant reference and not a bound. */
#include "cluster/foresight.h"
#include "cache/per_cost.h"
#include "cluster/rule.h"

/* Sessions that have not started come after all that have, and a block never used again last. */
static const double UNSTARTED_S = 1e13;

struct Foresight {
    const int64_t *first;
    const int32_t *end, *user;
    Link *awaiting; /* by request; zeroed until first used */
    bool *is_past;
    double slope;
    Policy policy;
};

typedef struct {
    RunHeap leaves;
    Cluster *cluster;
} Clairvoyant;

typedef struct {
    Link awaiting;
    Clairvoyant *owner;
    int32_t slot;
    int32_t same_from; /* depth from which the leaf's blocks all wait for the same request */
} AwaitingRun;

static AwaitingRun *state_of(Run *run) { return (AwaitingRun *)run->state; }

static int32_t next_user(const Foresight *foresight, Run *run) {
    int32_t user = run->last_request;
    state_of(run)->same_from = 0;
    do {
        int64_t entry = foresight->first[user], stop = foresight->first[user + 1];
        for (; entry < stop && foresight->end[entry] < run->end; entry++)
            state_of(run)->same_from = MAX(state_of(run)->same_from, foresight->end[entry]);
        if (entry >= stop || foresight->user[entry] <= user) return -1;
        user = foresight->user[entry];
    } while (foresight->is_past[user]);
    return user;
}

/* Lists the run under its next user, and returns its key. */
static double await_next_user(Cluster *cluster, Run *run) {
    int32_t user = next_user(cluster->foresight, run);
    list_init(&state_of(run)->awaiting);
    if (user < 0) return -INFINITY;
    Link *list = &cluster->foresight->awaiting[user];
    if (!list->next) list_init(list);
    list_append(list, &state_of(run)->awaiting);

    if (!isnan(cluster->outcome.arrival_s[user])) return -cluster->outcome.arrival_s[user];
    const Session *session = &cluster->sessions[cluster->trace.session[user]];
    double shift_s = session->rank >= 0            ? session->shift_s
                     : cluster->starts_as_recorded ? 0
                                                   : UNSTARTED_S;
    return -(cluster->trace.time_s[user] + shift_s);
}

static void key_again(Clairvoyant *self, Run *run) {
    list_remove(&state_of(run)->awaiting);
    run_heap_update(&self->leaves, run, await_next_user(self->cluster, run));
}

static void on_evictable(void *clairvoyant, Run *run) {
    Clairvoyant *self = state_of(run)->owner = clairvoyant;
    run_heap_push(&self->leaves, run, await_next_user(self->cluster, run));
}

static void on_unevictable(void *self, Run *run) {
    list_remove(&state_of(run)->awaiting);
    run_heap_on_unevictable(self, run);
}

static void on_trimmed(void *self, Run *run) {
    if (run->end <= state_of(run)->same_from) key_again(self, run);
}

/* A request that is waiting already, or overdue, counts as a millisecond away. */
static double seconds_until_use(const void *cluster, const HeapEntry *entry) {
    return fmax(0.001, -entry->key - ((const Cluster *)cluster)->now_s);
}

static Victim choose_victim(void *clairvoyant, int64_t needed_blocks) {
    Clairvoyant *self = clairvoyant;
    double slope = self->cluster->foresight->slope;
    Run *run = farthest_per_cost(&self->leaves, slope, seconds_until_use, self->cluster);
    return (Victim){run, run->end - MAX(run->start, state_of(run)->same_from)};
}

void foresight_update(Cluster *cluster, int32_t request, bool is_past) {
    cluster->foresight->is_past[request] = is_past;
    Link *list = &cluster->foresight->awaiting[request];
    if (!list->next || list_is_empty(list)) return;
    /* A run may rejoin this list, behind the one that is last now. */
    for (Link *last = list->previous, *link = NULL; link != last;) {
        link = list->next;
        Run *run = LIST_ITEM(link, Run, state);
        key_again(state_of(run)->owner, run);
    }
}

static void create_foresight(Cluster *cluster, bool may_decline) {
    Call *call = cluster->call;
    int32_t requests = cluster->prompts.count, entries = call_length(call, "next_end");
    Foresight *self = ALLOCATE(cluster, cluster->foresight, 1);
    self->first = call_i64(call, "next_first", (int64_t)requests + 1, 0, entries);
    self->end = call_i32(call, "next_end", entries, 1, INT32_MAX);
    self->user = call_i32(call, "next_user", entries, 0, requests - 1);
    self->slope = cost_slope(call);
    ALLOCATE(cluster, self->awaiting, requests);
    ALLOCATE(cluster, self->is_past, requests);
    self->policy = (Policy){
        .run_state_bytes = sizeof(AwaitingRun),
        .may_decline = may_decline,
        .choose_victim = choose_victim,
        .merge = policy_always_merge,
        .on_evictable = on_evictable,
        .on_unevictable = on_unevictable,
        .on_trimmed = on_trimmed,
    };
}

Cache *foresight_cache(Cluster *cluster, int64_t capacity_blocks, bool may_decline) {
    if (!cluster->foresight) create_foresight(cluster, may_decline);
    Clairvoyant *self = call_alloc(cluster->call, 1, sizeof(Clairvoyant));
    *self = (Clairvoyant){run_heap_create(cluster->call, offsetof(AwaitingRun, slot)), cluster};
    Cache *cache = cache_create(cluster->call, &cluster->prompts, &cluster->foresight->policy,
                                capacity_blocks);
    cache->policy_state = self;
    return cache;
}
