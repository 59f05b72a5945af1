#include "cache/shadows.h"

/* A thread's request in flight. */
typedef struct {
    int32_t request;
    Run *tips[SHADOWS]; /* NULL while it has none */
} Open;

struct Shadows {
    const Cache *real;
    const int32_t *thread;
    Open *of_thread;
    Cache *caches[SHADOWS];
    int64_t behind_blocks[SHADOWS];
};

Shadows *shadows_create(Cache *real, const Policy *const policies[SHADOWS]) {
    Call *call = real->call;
    int32_t requests = real->prompts->count, threads = 0;
    Shadows *self = call_alloc(call, 1, sizeof(Shadows));
    self->real = real;
    self->thread = call_i32(call, "thread", requests, 0, requests - 1);
    for (int32_t i = 0; i < requests; i++) threads = MAX(threads, self->thread[i] + 1);
    self->of_thread = call_alloc(call, threads, sizeof(Open));
    for (int i = 0; i < SHADOWS; i++)
        self->caches[i] = cache_create(call, real->prompts, policies[i], real->capacity_blocks);
    return self;
}

static Cache *shadow_now(const Shadows *self, int index) {
    self->caches[index]->now_us = self->real->now_us;
    return self->caches[index];
}

void shadows_on_request(Shadows *self, int32_t request) {
    Open *open = &self->of_thread[self->thread[request]];
    if (open->tips[0] && open->request == request) return; /* back from a preemption */
    int64_t least_behind = INT64_MAX;
    for (int i = 0; i < SHADOWS; i++) {
        Cache *cache = shadow_now(self, i);
        /* An earlier request that is still running is served again when it ends. */
        if (open->tips[i]) cache_unhold(cache, open->tips[i]);
        Run *tip = cache_pin(cache, request);
        self->behind_blocks[i] -= tip->end;
        least_behind = MIN(least_behind, self->behind_blocks[i]);
        int64_t fitting = MIN(tip->end + cache_available_blocks(cache), INT32_MAX);
        open->tips[i] = cache_allocate(cache, request, tip, (int32_t)fitting);
    }
    open->request = request;
    for (int i = 0; i < SHADOWS; i++)
        self->behind_blocks[i] =
            MIN(self->behind_blocks[i] - least_behind, self->real->capacity_blocks);
}

void shadows_on_finish(Shadows *self, int32_t request) {
    Open *open = &self->of_thread[self->thread[request]];
    bool is_open = open->tips[0] && open->request == request;
    for (int i = 0; i < SHADOWS; i++) {
        if (is_open)
            cache_release(shadow_now(self, i), request, open->tips[i]);
        else
            cache_serve(shadow_now(self, i), request);
    }
    if (is_open) *open = (Open){0};
}

int shadows_leader(const Shadows *self) {
    int leader = 0;
    while (self->behind_blocks[leader]) leader++;
    return leader;
}
