#include "cache/cache.h"

#include <string.h>

#include "cache/extras.h"
#include "cache/policy.h"
#include "cache/run_heap.h"

#define NOTIFY(cache, hook, ...)                                                                   \
    do {                                                                                           \
        if ((cache)->policy->hook) (cache)->policy->hook((cache)->policy_state, __VA_ARGS__);      \
    } while (0)

enum { RUNS_PER_SLAB = 128, FIRST_BUCKET_BITS = 8, REMEMBERED_CHAINS = 512 };

/* Runs are indexed by their first block. */
static Run **bucket_of(const Cache *cache, int32_t chain, int32_t depth) {
    uint64_t key = (uint64_t)(uint32_t)chain * 0x9E3779B97F4A7C15u + (uint32_t)depth;
    return &cache->buckets[key * 0xD6E8FEB86659FD93u >> (64 - cache->bucket_bits)];
}

static void index_add(Cache *cache, Run *run) {
    Run **bucket = bucket_of(cache, run->first_chain, run->start);
    run->next_in_bucket = *bucket;
    *bucket = run;
}

static Run **link_to(const Cache *cache, const Run *run) {
    Run **link = bucket_of(cache, run->first_chain, run->start);
    while (*link != run) link = &(*link)->next_in_bucket;
    return link;
}

static void index_remove(Cache *cache, Run *run) { *link_to(cache, run) = run->next_in_bucket; }

/* `run` takes over the first block of `earlier`, and so its place in the index. */
static void index_replace(Cache *cache, Run *earlier, Run *run) {
    Run **link = link_to(cache, earlier);
    run->next_in_bucket = earlier->next_in_bucket;
    *link = run;
}

static void index_grow(Cache *cache) {
    Run **old = cache->buckets;
    int64_t old_count = (int64_t)1 << cache->bucket_bits;
    cache->bucket_bits += 2;
    cache->buckets = call_alloc(cache->call, 4 * old_count, sizeof(Run *));
    for (int64_t i = 0; i < old_count; i++)
        for (Run *run = old[i], *next; run; run = next) {
            next = run->next_in_bucket;
            index_add(cache, run);
        }
    call_free(cache->call, old);
}

static void recycle_run(Cache *cache, Run *run) {
    run->first_chain = -1;
    run->next_in_bucket = cache->spare_runs;
    cache->spare_runs = run;
    cache->run_count--;
}

/* Memory follows what is cached and is reused, so a warm cache allocates nothing. */
static Run *take_run(Cache *cache) {
    if (!cache->spare_runs) {
        char *slab = call_alloc(cache->call, RUNS_PER_SLAB, cache->run_bytes);
        cache->run_count += RUNS_PER_SLAB;
        if (4 * cache->run_count > (int64_t)1 << cache->bucket_bits) index_grow(cache);
        for (int i = RUNS_PER_SLAB - 1; i >= 0; i--)
            recycle_run(cache, (Run *)(slab + (size_t)i * cache->run_bytes));
    }
    Run *run = cache->spare_runs;
    cache->spare_runs = run->next_in_bucket;
    cache->run_count++;
    return run;
}

Cache *cache_create(Call *call, const Prompts *prompts, const Policy *policy,
                    int64_t capacity_blocks) {
    Cache *cache = call_alloc(call, 1, sizeof(Cache));
    *cache = (Cache){
        .call = call,
        .prompts = prompts,
        .policy = policy,
        .capacity_blocks = capacity_blocks,
        .max_idle_us = INT64_MAX,
        .latest_victim_order = -1,
        .buckets = call_alloc(call, 1 << FIRST_BUCKET_BITS, sizeof(Run *)),
        .last_found = call_alloc(call, REMEMBERED_CHAINS, sizeof(Run *)),
        .bucket_bits = FIRST_BUCKET_BITS,
        .run_bytes = sizeof(Run) + (policy->run_state_bytes + 7) / 8 * 8,
    };
    list_init(&cache->aging_extras);
    list_init(&cache->spare_extras);
    cache->root = call_alloc(call, 1, cache->run_bytes);
    if (policy->create) cache->policy_state = policy->create(cache);
    return cache;
}

void cache_follow_requests(Cache *cache, const bool *has_finished) {
    cache->has_finished = has_finished;
    if (!cache->policy->needs_replies) return;
    /* A run's place in this heap goes behind the policy's state. */
    cache->awaiting_leaves = call_alloc(cache->call, 1, sizeof(RunHeap));
    *cache->awaiting_leaves = run_heap_create(cache->call, cache->run_bytes - sizeof(Run));
    cache->run_bytes += sizeof(int64_t);
}

/* `depth` must lie inside the path. */
static int32_t chain_at(const Path *path, int32_t depth) {
    int32_t level = 0;
    while (path->end[level] <= depth) level++;
    return path->chain[level];
}

static bool starts_at(const Run *run, int32_t chain, int32_t depth) {
    return run->first_chain == chain && run->start == depth;
}

/* The child of `parent` that the path enters, if any. Most often it is the one found last time. */
static Run *child_on(const Cache *cache, const Path *path, Run *parent) {
    if (!parent->children) return NULL;
    int32_t depth = parent->end, chain = chain_at(path, depth);
    Run *run = parent->likely_child;
    if (run && starts_at(run, chain, depth)) return run;
    run = *bucket_of(cache, chain, depth);
    while (run && !starts_at(run, chain, depth)) run = run->next_in_bucket;
    return parent->likely_child = run;
}

/* The depth at which the path leaves a run whose first block it has. */
static int32_t shared_depth(const Cache *cache, const Path *path, const Run *run) {
    int32_t index = run->last_chain, depth = run->end;
    /* The usual case, in which the loop would stop at once, needs no chain to be read. */
    if (index == path->chain[path->levels - 1]) return MIN(depth, path->end[path->levels - 1]);
    for (;;) {
        const Chain *chain = &cache->prompts->chains[index];
        if (chain->level < path->levels && path->chain[chain->level] == index)
            return MIN(depth, path->end[chain->level]);
        depth = MIN(depth, chain->start);
        index = chain->parent;
    }
}

/* A hybrid model's prompt has a run for each earlier turn, so a search from the root is slow. It
 * can start from any cached run whose first block the prompt has, unless one above has expired. */
Run *cache_find(const Cache *cache, int32_t request, int32_t *blocks) {
    Path path;
    prompts_path(cache->prompts, request, &path);
    int32_t length = cache->prompts->blocks[request], chain = cache->prompts->last_chain[request];
    Run **last = &cache->last_found[(uint32_t)chain % REMEMBERED_CHAINS];
    bool remembers = cache_is_hybrid(cache) && cache->max_idle_us == INT64_MAX;
    bool can_resume = remembers && *last && !run_is_root(*last) && (*last)->start < length &&
                      (*last)->first_chain == chain_at(&path, (*last)->start);
    Run *found = can_resume ? *last : cache->root;
    int32_t depth = can_resume ? shared_depth(cache, &path, found) : 0;
    while (depth == found->end && depth < length) {
        Run *run = child_on(cache, &path, found);
        if (!run || run_has_expired(cache, run)) break;
        depth = shared_depth(cache, &path, run);
        found = run;
    }
    *blocks = depth;
    if (remembers) *last = found;
    return found;
}

int32_t cache_match(const Cache *cache, int32_t request) {
    int32_t blocks;
    cache_find(cache, request, &blocks);
    return blocks;
}

static void add_leaf(Cache *cache, Run *run) {
    if (run->awaits_reply) {
        run_heap_push(cache->awaiting_leaves, run, 0);
    } else {
        cache->evictable_leaves++;
        NOTIFY(cache, on_evictable, run);
    }
}

static void remove_leaf(Cache *cache, Run *run) {
    if (run->awaits_reply) {
        run_heap_remove(cache->awaiting_leaves, run);
    } else {
        cache->evictable_leaves--;
        NOTIFY(cache, on_unevictable, run);
    }
}

static void count_pinned(Cache *cache, const Run *run, int sign) {
    cache->pinned_blocks += sign * run_blocks(run);
    extras_follow_pin(cache, run, sign);
}

static void add_pin(Cache *cache, Run *run) {
    if (run->pins++) return;
    count_pinned(cache, run, +1);
    if (!run->children) remove_leaf(cache, run);
    NOTIFY(cache, on_pin, run);
}

void cache_hold(Cache *cache, Run *tip) {
    for (Run *run = tip; !run_is_root(run); run = run->parent) add_pin(cache, run);
}

void cache_unhold(Cache *cache, Run *tip) {
    for (Run *run = tip; !run_is_root(run); run = run->parent) {
        if (--run->pins) continue;
        count_pinned(cache, run, -1);
        NOTIFY(cache, on_release, run);
        if (!run->children) add_leaf(cache, run);
    }
}

/* The lower part keeps the run's identity, because tips and policies point at it. */
static Run *split_and_pin(Cache *cache, Run *lower, int32_t depth) {
    Run *upper = take_run(cache);
    memcpy(upper, lower, cache->run_bytes);
    index_replace(cache, lower, upper);
    upper->end = lower->start = depth;
    upper->children = 1;
    upper->checkpoint = NULL;
    upper->keeps_checkpoint = false;
    lower->parent = upper;
    const Chain *chains = cache->prompts->chains;
    lower->first_chain = lower->last_chain;
    while (chains[lower->first_chain].start > depth)
        lower->first_chain = chains[lower->first_chain].parent;
    index_add(cache, lower);
    if (upper->pins++ == 0) cache->pinned_blocks += run_blocks(upper);
    NOTIFY(cache, on_split, upper, lower);
    return upper;
}

Run *cache_hold_prefix(Cache *cache, int32_t request, int32_t blocks) {
    int32_t matched;
    Run *found = cache_find(cache, request, &matched);
    blocks = MIN(blocks, matched);
    while (!run_is_root(found) && found->start >= blocks) found = found->parent;
    Run *tip = blocks < found->end ? split_and_pin(cache, found, blocks) : found;
    cache_hold(cache, tip == found ? tip : tip->parent);
    return tip;
}

Run *cache_run_ending_at(Cache *cache, Run *tip, int32_t depth) {
    while (!run_is_root(tip) && tip->start >= depth) tip = tip->parent;
    if (tip->end <= depth) return tip;
    Run *upper = split_and_pin(cache, tip, depth);
    upper->pins--; /* the caller's pin was among those copied */
    return upper;
}

static Run *pin_cached(Cache *cache, int32_t request, const Path *path, Run *tip, int32_t blocks) {
    while (tip->end < blocks) {
        Run *run = child_on(cache, path, tip);
        if (!run) break;
        int32_t shared = shared_depth(cache, path, run), depth = MIN(shared, blocks);
        if (depth < run->end) {
            tip = split_and_pin(cache, run, depth);
            NOTIFY(cache, on_hit, tip, request);
            break;
        }
        add_pin(cache, run);
        NOTIFY(cache, on_hit, run, request);
        tip = run;
    }
    return tip;
}

Run *cache_pin(Cache *cache, int32_t request) {
    Path path;
    prompts_path(cache->prompts, request, &path);
    NOTIFY(cache, on_request, request);
    return pin_cached(cache, request, &path, cache->root, cache->prompts->blocks[request]);
}

void cache_drop(Cache *cache, Run *run, int32_t blocks) {
    if (cache->on_evict) cache->on_evict(cache->observer, run, blocks);
    NOTIFY(cache, on_evict, run, blocks);
    cache->cached_blocks -= blocks;
    if (run->checkpoint) extra_remove(cache, run->checkpoint);
    run->keeps_checkpoint = false;
    if (blocks < run_blocks(run)) {
        run->end -= blocks;
        if (!run->awaits_reply) NOTIFY(cache, on_trimmed, run);
        return;
    }
    Run *parent = run->parent;
    remove_leaf(cache, run);
    index_remove(cache, run);
    recycle_run(cache, run);
    parent->children--;
    if (run_is_free_leaf(parent)) add_leaf(cache, parent);
}

static Victim choose_victim(Cache *cache, int64_t needed_blocks) {
    if (!cache->evictable_leaves) return whole_run(run_heap_top(cache->awaiting_leaves));
    Victim victim = cache->policy->choose_victim(cache->policy_state, needed_blocks);
    if (!victim.run || !run_is_evictable(victim.run) || victim.blocks < 1 ||
        victim.blocks > run_blocks(victim.run))
        call_fail(cache->call, "the policy chose blocks that cannot be evicted");
    return victim;
}

static void evict_prompts(Cache *cache, int64_t blocks) {
    while (blocks > 0) {
        Victim victim = choose_victim(cache, blocks);
        int32_t dropped = (int32_t)MIN(blocks, victim.blocks);
        cache->latest_victim_order = victim.run->last_use_order;
        cache_drop(cache, victim.run, dropped);
        blocks -= dropped;
    }
}

static int64_t excess_blocks(const Cache *cache, int64_t added) {
    return cache->cached_blocks + cache->reserved_blocks + cache->extra_blocks + added -
           cache->capacity_blocks;
}

/* Extras go before the prompt blocks that were used after them. Asking for a victim can change a
 * policy's state, so unless it `evicts_oldest`, its latest victim stands in for its next. */
static void make_room(Cache *cache, int64_t blocks) {
    for (int64_t excess; (excess = excess_blocks(cache, blocks)) > 0;) {
        int64_t in_reach = cache->cached_blocks - cache->pinned_blocks;
        int64_t order = in_reach ? cache->latest_victim_order : INT64_MAX;
        if (in_reach && cache->extra_blocks && cache->policy->evicts_oldest) {
            Victim next = choose_victim(cache, excess);
            order = next.run->last_use_order;
            in_reach = next.blocks;
        }
        if (!list_is_empty(&cache->aging_extras) && extras_evict(cache, order, excess)) continue;
        if (!in_reach) call_fail(cache->call, "the cache was asked for more room than it can free");
        evict_prompts(cache, MIN(excess, in_reach));
    }
}

void cache_reserve(Cache *cache, int64_t blocks) {
    make_room(cache, blocks);
    cache->reserved_blocks += blocks;
}

static Run *insert(Cache *cache, int32_t request, const Path *path, Run *tip, int32_t blocks) {
    if (tip->end >= blocks) return tip;
    NOTIFY(cache, on_miss, request, tip->end, blocks);
    make_room(cache, blocks - tip->end);
    Run *run = take_run(cache);
    *run = (Run){
        .parent = tip,
        .start = tip->end,
        .end = blocks,
        .pins = 1,
        .last_use_us = cache->now_us,
        .last_use_order = cache->releases,
        .last_request = request,
        .first_chain = chain_at(path, tip->end),
        .last_chain = cache->prompts->last_chain[request],
    };
    memset(run->state, 0, cache->run_bytes - sizeof(Run));
    index_add(cache, run);
    tip->children++;
    cache->cached_blocks += run_blocks(run);
    cache->pinned_blocks += run_blocks(run);
    NOTIFY(cache, on_insert, run, request);
    return run;
}

Run *cache_allocate(Cache *cache, int32_t request, Run *tip, int32_t blocks) {
    Path path;
    prompts_path(cache->prompts, request, &path);
    blocks = MIN(blocks, cache->prompts->blocks[request]);
    return insert(cache, request, &path, pin_cached(cache, request, &path, tip, blocks), blocks);
}

Run *cache_fill(Cache *cache, int32_t request, Run *tip, int32_t blocks) {
    Path path;
    prompts_path(cache->prompts, request, &path);
    tip = pin_cached(cache, request, &path, tip, blocks);
    int64_t fitting = tip->end + cache_available_blocks(cache);
    return insert(cache, request, &path, tip, (int32_t)MIN(blocks, fitting));
}

/* Lets `lower`, just unpinned, absorb the runs above it that only this request holds. */
static void merge_upward(Cache *cache, Run *lower) {
    Run *upper = lower->parent;
    while (upper->children == 1 && upper->pins == 1 && !upper->checkpoint &&
           cache->policy->merge(cache->policy_state, upper, lower)) {
        cache->pinned_blocks -= run_blocks(upper);
        index_remove(cache, lower);
        index_replace(cache, upper, lower);
        lower->start = upper->start;
        lower->first_chain = upper->first_chain;
        lower->parent = upper->parent;
        recycle_run(cache, upper);
        upper = lower->parent;
    }
}

static void cut_runs(Cache *cache, Run *tip) {
    int32_t every = cache->cut_every_blocks;
    for (int32_t depth = tip->end / every * every; depth > 0; depth -= every)
        tip = cache_run_ending_at(cache, tip, depth);
}

void cache_release(Cache *cache, int32_t request, Run *tip) {
    if (cache->cut_every_blocks) cut_runs(cache, tip);
    bool awaits_reply = cache->awaiting_leaves && !cache->has_finished[request];
    if (!awaits_reply) NOTIFY(cache, on_finish, request, tip);
    int64_t order = cache->releases++;
    for (Run *run = tip; !run_is_root(run); run = run->parent) {
        run->last_request = request;
        run->awaits_reply = awaits_reply;
        run->last_use_us = cache->now_us;
        run->last_use_order = order;
        if (--run->pins) continue;
        count_pinned(cache, run, -1);
        if (cache->policy->merge && !cache->cut_every_blocks) merge_upward(cache, run);
        NOTIFY(cache, on_release, run);
        if (!run->children) add_leaf(cache, run);
    }
}

void cache_finish(Cache *cache, int32_t request) {
    if (!cache->awaiting_leaves) return;
    cache_release(cache, request, cache_hold_prefix(cache, request, INT32_MAX));
}

/* This is all that instant replay does, so it is compiled as one piece. */
__attribute__((flatten)) int32_t cache_serve(Cache *cache, int32_t request) {
    Path path;
    prompts_path(cache->prompts, request, &path);
    int32_t blocks = cache->prompts->blocks[request];
    int32_t overdraft = cache->policy->may_decline ? blocks : 0;
    cache->capacity_blocks += overdraft;

    NOTIFY(cache, on_request, request);
    Run *tip = pin_cached(cache, request, &path, cache->root, blocks);
    int32_t hit = tip->end;
    int64_t fitting = hit + cache_available_blocks(cache);
    cache_release(cache, request,
                  insert(cache, request, &path, tip, (int32_t)MIN(blocks, fitting)));

    cache->capacity_blocks -= overdraft;
    if (overdraft) make_room(cache, 0);
    return hit;
}
