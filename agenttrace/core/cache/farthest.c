#include "cache/farthest.h"

#include <math.h>

#include "cache/per_cost.h"

typedef struct {
    RunHeap leaves;
    const int64_t *first;
    const int32_t *end, *user;
    double slope;
    int32_t latest_request;
} Farthest;

void *farthest_create(Cache *cache) {
    Call *call = cache->call;
    int32_t requests = cache->prompts->count, entries = call_length(call, "next_end");
    Farthest *self = call_alloc(call, 1, sizeof(Farthest));
    self->leaves = run_heap_create(call, offsetof(FarthestRun, slot));
    self->first = call_i64(call, "next_first", (int64_t)requests + 1, 0, entries);
    self->end = call_i32(call, "next_end", entries, 1, INT32_MAX);
    self->user = call_i32(call, "next_user", entries, 0, requests - 1);
    self->slope = cost_slope(call);
    return self;
}

/* Also notes how far up the answer holds. Requests in flight end out of order, so the next user
 * after the last to release a block may have come already. */
static double key_of_last_block(Farthest *self, Run *run) {
    int32_t user = run->last_request, *same_from = &((FarthestRun *)run->state)->same_from;
    *same_from = 0;
    do {
        int64_t entry = self->first[user], stop = self->first[user + 1];
        for (; entry < stop && self->end[entry] < run->end; entry++)
            *same_from = MAX(*same_from, self->end[entry]);
        if (entry >= stop || self->user[entry] <= user) return -INFINITY;
        user = self->user[entry];
    } while (user <= self->latest_request);
    return -(double)user;
}

void farthest_on_evictable(void *self, Run *run) {
    run_heap_push(&((Farthest *)self)->leaves, run, key_of_last_block(self, run));
}

void farthest_on_trimmed(void *self, Run *run) {
    if (run->end <= ((FarthestRun *)run->state)->same_from)
        run_heap_update(&((Farthest *)self)->leaves, run, key_of_last_block(self, run));
}

void farthest_on_request(void *self, int32_t request) {
    ((Farthest *)self)->latest_request = request;
}

static double requests_until_use(const void *self, const HeapEntry *entry) {
    return fmax(1, -entry->key - ((const Farthest *)self)->latest_request);
}

Victim farthest_choose_victim(void *farthest, int64_t needed_blocks) {
    (void)needed_blocks;
    Farthest *self = farthest;
    Run *run = farthest_per_cost(&self->leaves, self->slope, requests_until_use, self);
    return (Victim){run, run->end - MAX(run->start, ((FarthestRun *)run->state)->same_from)};
}
