/* Hands every event and choice to Python: experiment/cache/python_policy.py is the other side.
 *
 * Both sides keep the leaves in the same order, so a victim is named by its index. */
#include "cache/policy.h"
#include "cache/run_set.h"

enum { CREATE, REQUEST, HIT, LEAF_ADDED, LEAF_REMOVED, EVICT, CHOOSE };
/* The fields of "policy_message". ARGUMENT also carries the answer. */
enum {
    EVENT,
    CACHE,
    NOW_US,
    ARGUMENT,
    INDEX,
    START,
    END,
    LAST_REQUEST,
    LAST_USE_US,
    ORDER,
    /* Whether the request in ARGUMENT, and the one in LAST_REQUEST, are still running. */
    ARGUMENT_RUNS,
    LAST_REQUEST_RUNS,
    FIELDS
};

typedef struct {
    Cache *cache;
    double *message;
    double cache_number;
    RunSet leaves;
} Python;

static bool is_running(const Cache *cache, int32_t request) {
    return cache->has_finished && request >= 0 && !cache->has_finished[request];
}

static double send(Python *self, int event, int32_t argument, Run *run) {
    double *message = self->message;
    message[EVENT] = event;
    message[CACHE] = self->cache_number;
    message[NOW_US] = (double)self->cache->now_us;
    message[ARGUMENT] = argument;
    message[ARGUMENT_RUNS] =
        (event == REQUEST || event == HIT) && is_running(self->cache, argument);
    if (run) {
        message[LAST_REQUEST_RUNS] = is_running(self->cache, run->last_request);
        message[INDEX] = *run_set_index(run);
        message[START] = run->start;
        message[END] = run->end;
        message[LAST_REQUEST] = run->last_request;
        message[LAST_USE_US] = (double)run->last_use_us;
        message[ORDER] = (double)run->last_use_order;
    }
    call_back(self->cache->call, "policy_listener");
    return message[ARGUMENT];
}

static void *create(Cache *cache) {
    Python *self = call_alloc(cache->call, 1, sizeof(Python));
    self->cache = cache;
    self->message = call_shared_f64(cache->call, "policy_message", FIELDS);
    self->cache_number = send(self, CREATE, 0, NULL);
    return self;
}

static void on_request(void *self, int32_t request) { send(self, REQUEST, request, NULL); }
static void on_hit(void *self, Run *run, int32_t request) { send(self, HIT, request, run); }
static void on_evict(void *self, Run *run, int32_t blocks) { send(self, EVICT, blocks, run); }

static void on_evictable(void *python, Run *run) {
    Python *self = python;
    run_set_add(&self->leaves, self->cache->call, run);
    send(self, LEAF_ADDED, 0, run);
}

static void on_unevictable(void *self, Run *run) {
    send(self, LEAF_REMOVED, 0, run);
    run_set_remove(&((Python *)self)->leaves, run);
}

/* For a leaf whose extent has changed. */
static void add_again(void *self, Run *run) {
    on_unevictable(self, run);
    on_evictable(self, run);
}

static void on_split(void *self, Run *upper, Run *lower) {
    (void)upper;
    if (run_is_evictable(lower)) add_again(self, lower);
}

static Victim choose_victim(void *python, int64_t needed_blocks) {
    (void)needed_blocks;
    Python *self = python;
    double index = send(self, CHOOSE, 0, NULL);
    if (!(index >= 0 && index < self->leaves.count)) return (Victim){NULL, 0};
    return whole_run(self->leaves.runs[(int32_t)index]);
}

const Policy policy_python = {
    .run_state_bytes = sizeof(int32_t),
    .create = create,
    .choose_victim = choose_victim,
    .on_request = on_request,
    .on_hit = on_hit,
    .on_split = on_split,
    .merge = policy_always_merge,
    .on_evictable = on_evictable,
    .on_unevictable = on_unevictable,
    .on_evict = on_evict,
    .on_trimmed = add_again,
};
