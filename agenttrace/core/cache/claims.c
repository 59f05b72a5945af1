#include "cache/claims.h"

struct Claim {
    Run *run; /* NULL while the thread claims nothing */
    Link on_run, in_bin;
    int64_t since_us, value;
    int32_t request, bin;
};

static ClaimedRun *state_of(Run *run) { return (ClaimedRun *)run->state; }

static int32_t thread_of(const Claims *self, int32_t request) {
    return self->thread ? self->thread[request] : request;
}

static void count_through(const Claims *self, const Claim *claim, int32_t change) {
    for (Run *run = claim->run; !self->thread && !run_is_root(run); run = run->parent) {
        state_of(run)->claims_through += change;
        state_of(run)->their_requests ^= claim->request;
    }
}

void claims_init(Claims *self, Cache *cache) {
    Call *call = cache->call;
    int32_t requests = cache->prompts->count, threads = 0;
    self->leaves = run_heap_create(call, offsetof(ClaimedRun, slot));
    self->cache = cache;
    if (call_has(call, "thread"))
        self->thread = call_i32(call, "thread", requests, 0, requests - 1);
    if (call_has(call, "full_blocks"))
        self->full_blocks = call_i32(call, "full_blocks", requests, 0, INT32_MAX);
    self->bins = call_length(call, "age_edges_us");
    if (!self->bins) call_fail(call, "age_edges_us is empty");
    self->age_edges_us = call_i64(call, "age_edges_us", self->bins, 1, MAX_TIME_US);
    self->retention = call_f32(call, "retention", (int64_t)requests * self->bins);
    for (int32_t i = 0; i < requests; i++) threads = MAX(threads, thread_of(self, i) + 1);
    self->of_thread = call_alloc(call, threads, sizeof(Claim));
    self->in_bin = call_alloc(call, self->bins, sizeof(Link));
    for (int32_t bin = 0; bin < self->bins; bin++) list_init(&self->in_bin[bin]);
}

void *claims_create(Cache *cache) {
    Claims *self = call_alloc(cache->call, 1, sizeof(Claims));
    claims_init(self, cache);
    return self;
}

/* Values are capped at 1024 in steps of 2^-32, so two million claims can add up on one run. */
static int64_t curve_value(const Claims *self, const Claim *claim) {
    double value = self->retention[(int64_t)claim->request * self->bins + claim->bin];
    return value > 0 ? (int64_t)(MIN(value, 1024.0) * 0x1p32) : 0;
}

static void add_value(Run *run, int64_t change) {
    state_of(run)->value = (int64_t)((uint64_t)state_of(run)->value + (uint64_t)change);
}

static void set_value(Claims *self, Claim *claim, int64_t value) {
    if (value == claim->value) return;
    add_value(claim->run, value - claim->value);
    claim->value = value;
    if (run_is_evictable(claim->run))
        run_heap_update(&self->leaves, claim->run, (double)state_of(claim->run)->value);
}

static void withdraw(Claims *self, Claim *claim) {
    if (!claim->run) return;
    set_value(self, claim, 0);
    count_through(self, claim, -1);
    list_remove(&claim->on_run);
    list_remove(&claim->in_bin);
    claim->run = NULL;
}

static void age_claims(Claims *self) {
    int64_t now_us = self->cache->now_us;
    /* Oldest bin first: a claim that skips bins then lands behind every older one. */
    for (int32_t bin = self->bins - 1; bin >= 0; bin--)
        while (!list_is_empty(&self->in_bin[bin])) {
            Claim *claim = LIST_ITEM(self->in_bin[bin].next, Claim, in_bin);
            int64_t age_us = now_us - claim->since_us;
            if (age_us < self->age_edges_us[bin]) break;
            while (claim->bin < self->bins && age_us >= self->age_edges_us[claim->bin])
                claim->bin++;
            if (claim->bin == self->bins) {
                withdraw(self, claim);
                continue;
            }
            list_remove(&claim->in_bin);
            list_append(&self->in_bin[claim->bin], &claim->in_bin);
            set_value(self, claim, curve_value(self, claim));
        }
}

Victim claims_choose_victim(void *self, int64_t needed_blocks) {
    (void)needed_blocks;
    age_claims(self);
    return whole_run(run_heap_top(&((Claims *)self)->leaves));
}

void claims_on_request(void *claims, int32_t request) {
    Claims *self = claims;
    if (self->thread) {
        withdraw(self, &self->of_thread[self->thread[request]]);
        return;
    }
    int32_t blocks;
    Run *run = cache_find(self->cache, request, &blocks);
    if (!run_is_root(run) && state_of(run)->claims_through == 1)
        withdraw(self, &self->of_thread[state_of(run)->their_requests]);
}

void claims_on_finish(void *claims, int32_t request, Run *tip) {
    Claims *self = claims;
    Claim *claim = &self->of_thread[thread_of(self, request)];
    withdraw(self, claim); /* a thread's requests can overlap when they take time */
    if (self->full_blocks) tip = cache_run_ending_at(self->cache, tip, self->full_blocks[request]);
    if (run_is_root(tip)) return;
    *claim = (Claim){.run = tip, .since_us = self->cache->now_us, .request = request};
    list_append(&state_of(tip)->claims, &claim->on_run);
    list_append(&self->in_bin[0], &claim->in_bin);
    count_through(self, claim, +1);
    set_value(self, claim, curve_value(self, claim));
}

static void clear(Run *run) {
    list_init(&state_of(run)->claims);
    state_of(run)->value = 0;
}

void claims_on_insert(void *self, Run *run, int32_t request) {
    (void)self, (void)request;
    clear(run);
}

void claims_on_split(void *self, Run *upper, Run *lower) {
    (void)self, (void)lower;
    clear(upper);
}

bool claims_merge(void *self, Run *upper, Run *lower) {
    (void)self, (void)lower;
    return list_is_empty(&state_of(upper)->claims);
}

void claims_on_evictable(void *self, Run *run) {
    run_heap_push(&((Claims *)self)->leaves, run, (double)state_of(run)->value);
}

void claims_on_evict(void *self, Run *run, int32_t blocks) {
    if (blocks < run_blocks(run)) return;
    Link *claims = &state_of(run)->claims;
    while (!list_is_empty(claims)) {
        Claim *claim = LIST_ITEM(claims->next, Claim, on_run);
        if (run_is_root(run->parent)) {
            withdraw(self, claim);
            continue;
        }
        claim->run = run->parent;
        list_remove(&claim->on_run);
        list_append(&state_of(claim->run)->claims, &claim->on_run);
        add_value(claim->run, claim->value);
    }
}
