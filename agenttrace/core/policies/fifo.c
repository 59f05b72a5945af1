/* Evicts the leaf that entered the cache first. A hit changes nothing. */
#include "cache/policy.h"
#include "cache/run_heap.h"

typedef struct {
    RunHeap leaves;
    int64_t inserts;
} Fifo;

typedef struct {
    int64_t insert_order;
    int32_t slot;
} FifoRun;

static FifoRun *state_of(Run *run) { return (FifoRun *)run->state; }

static void *create(Cache *cache) {
    Fifo *fifo = call_alloc(cache->call, 1, sizeof(Fifo));
    fifo->leaves = run_heap_create(cache->call, offsetof(FifoRun, slot));
    return fifo;
}

static void on_insert(void *self, Run *run, int32_t request) {
    (void)request;
    state_of(run)->insert_order = ((Fifo *)self)->inserts++;
}

static bool merge(void *self, Run *upper, Run *lower) {
    (void)self;
    return state_of(upper)->insert_order == state_of(lower)->insert_order;
}

static void on_evictable(void *self, Run *run) {
    run_heap_push(&((Fifo *)self)->leaves, run, (double)state_of(run)->insert_order);
}

static Victim choose_victim(void *self, int64_t needed_blocks) {
    (void)needed_blocks;
    return whole_run(run_heap_top(&((Fifo *)self)->leaves));
}

const Policy policy_fifo = {
    .run_state_bytes = sizeof(FifoRun),
    .create = create,
    .choose_victim = choose_victim,
    .on_insert = on_insert,
    .merge = merge,
    .on_evictable = on_evictable,
    .on_unevictable = run_heap_on_unevictable,
};
