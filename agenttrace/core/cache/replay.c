/* One cache, requests in a fixed order, each an instant.
 *
 * With "end_us", a request instead pins its prompt until then, or as much of it as fits beside
 * those still running. The result "running_blocks" has what all of them pin once it has started.
 *
 * With "host_blocks", what the cache evicts moves to a host tier of that size, which drops what
 * came to it first and gives up what a request finds there. With "log_evictions", the result
 * "evictions" has a row of EVICTION_FIELDS for each. */
#include "cache/ghosts.h"
#include "cache/policy.h"
#include "cluster/heap.h"

/* Some policies look at every leaf for every victim, so this is far below POLL_INTERVAL. */
enum { REQUESTS_PER_POLL = 2048, EVICTION_FIELDS = 4 };

typedef struct {
    Cache *cache;
    int32_t request;
    const int64_t *end_us;
    Heap running; /* each request's tip, by its end and then its number */
    int64_t host_blocks;
    Ghosts host;
    bool logs_evictions;
    int32_t *evictions;
    int64_t eviction_values, eviction_room;
} Replay;

static void log_eviction(Replay *self, const Run *run, int32_t blocks) {
    int32_t row[EVICTION_FIELDS] = {self->request, run->last_request, run->end - blocks, run->end};
    if (self->eviction_values) {
        int32_t *last = self->evictions + self->eviction_values - EVICTION_FIELDS;
        if (last[0] == row[0] && last[1] == row[1] && last[2] == row[3]) {
            last[2] = row[2];
            return;
        }
    }
    if (self->eviction_values == self->eviction_room) {
        self->eviction_room = MAX(64 * EVICTION_FIELDS, 2 * self->eviction_room);
        self->evictions =
            call_grow(self->cache->call, self->evictions, self->eviction_room, sizeof(int32_t));
    }
    for (int field = 0; field < EVICTION_FIELDS; field++)
        self->evictions[self->eviction_values++] = row[field];
}

static void on_evict(void *replay, const Run *run, int32_t blocks) {
    Replay *self = replay;
    if (self->host_blocks) ghosts_add_evicted(&self->host, 0, run, blocks);
    if (self->logs_evictions) log_eviction(self, run, blocks);
}

static void end_requests(Replay *self, int64_t until_us) {
    while (self->running.count && self->end_us[self->running.entries[0].order] <= until_us) {
        Entry ended = heap_pop(&self->running);
        self->cache->now_us = MAX(self->cache->now_us, self->end_us[ended.order]);
        cache_release(self->cache, (int32_t)ended.order, ended.item);
    }
}

/* Returns the hit, and sets how many of the prompt's blocks the cache took. */
static int32_t serve(Replay *self, int32_t request, int32_t *taken) {
    Cache *cache = self->cache;
    if (!self->end_us) {
        *taken = (int32_t)MIN(cache->prompts->blocks[request], cache->capacity_blocks);
        return cache_serve(cache, request);
    }
    Run *tip = cache_pin(cache, request);
    int32_t hit = tip->end;
    *taken = (int32_t)MIN(cache->prompts->blocks[request], hit + cache_available_blocks(cache));
    tip = cache_allocate(cache, request, tip, *taken);
    heap_push(cache->call, &self->running,
              (Entry){(double)self->end_us[request], (uint64_t)request, tip});
    return hit;
}

/* Returns the hit in both tiers together. */
static int32_t serve_with_host(Replay *self, int32_t request, int32_t *host_hit) {
    Cache *cache = self->cache;
    int32_t blocks = cache->prompts->blocks[request], cached = cache_match(cache, request);
    ghosts_take(&self->host, request, cached, blocks);
    bool continues = self->host.piece_count && self->host.pieces[0].queue != NOT_A_GHOST;
    *host_hit = continues ? self->host.pieces[0].end - cached : 0;
    int32_t taken;
    serve(self, request, &taken);
    if (taken < blocks) ghosts_add(&self->host, 0, request, taken, blocks);
    ghosts_limit(&self->host, 0, self->host_blocks);
    return cached + *host_hit;
}

void routine_replay(Call *call) {
    Prompts prompts = prompts_read(call);
    const int64_t *time_us = call_i64(call, "time_us", prompts.count, 0, MAX_TIME_US);
    Cache *cache = cache_create(call, &prompts, policy_find(call, call_text(call, "policy")),
                                call_integer(call, "capacity_blocks", 0, MAX_CAPACITY_BLOCKS));
    if (call_has(call, "cut_every_blocks"))
        cache->cut_every_blocks = (int32_t)call_integer(call, "cut_every_blocks", 1, INT32_MAX);
    int32_t *hit_blocks = call_result_i32(call, "hit_blocks", prompts.count), *host_hits = NULL;
    int64_t *peak_blocks = call_result_i64(call, "peak_blocks", 1);

    Replay self = {.cache = cache, .logs_evictions = call_has(call, "log_evictions")};
    int64_t *running_blocks = NULL;
    if (call_has(call, "end_us")) {
        self.end_us = call_i64(call, "end_us", prompts.count, 0, MAX_TIME_US);
        running_blocks = call_result_i64(call, "running_blocks", prompts.count);
    }
    if (call_has(call, "host_blocks")) {
        self.host_blocks = call_integer(call, "host_blocks", 1, MAX_CAPACITY_BLOCKS);
        ghosts_init(&self.host, call, &prompts);
        host_hits = call_result_i32(call, "host_hit_blocks", prompts.count);
    }
    if (self.host_blocks || self.logs_evictions)
        cache->on_evict = on_evict, cache->observer = &self;

    for (int32_t request = 0; request < prompts.count; request++) {
        if (request % REQUESTS_PER_POLL == REQUESTS_PER_POLL - 1) call_poll(call);
        if (time_us[request] < cache->now_us) call_fail(call, "time_us is not in order");
        end_requests(&self, time_us[request]);
        cache->now_us = time_us[request];
        self.request = request;
        int32_t taken;
        hit_blocks[request] = host_hits ? serve_with_host(&self, request, &host_hits[request])
                                        : serve(&self, request, &taken);
        if (running_blocks) running_blocks[request] = cache->pinned_blocks;
        *peak_blocks = MAX(*peak_blocks, cache->cached_blocks);
    }
    if (self.logs_evictions)
        call_return_i32(call, "evictions", self.evictions, self.eviction_values);
}
