/* Workload-aware eviction (arXiv 2506.02634): each class of request has an exponential
 * distribution of reuse times, and the leaf least likely to be reused within the next `life_s`
 * goes; the deeper one on ties. That chance falls with age, so only each class's oldest leaf is
 * compared.
 *
 * Ours: a class is the turn and whether the reply called a tool. The chance is scaled by the share
 * of the class that returned, and the past fades over window_s. The default life_s was chosen on
 * Weka's training sessions. */
#include "cache/returns.h"

/* The past fades in steps, this many to a window. */
enum { FADES_PER_WINDOW = 60 };

typedef struct {
    Contexts contexts;
    Returns returns;
    RunHeap leaves[MAX_RETURN_CLASSES];
    int64_t fade_every_us, fades;
    double life_s;
} Bailian;

static void *create(Cache *cache) {
    Bailian *self = contexts_create(cache, sizeof(Bailian), NULL);
    returns_init(&self->returns, cache);
    for (int class = 0; class < MAX_RETURN_CLASSES; class++)
        self->leaves[class] = run_heap_create(cache->call, 0);
    self->life_s = policy_parameter(cache, "life_s", 0.001, 1e9);
    double window_s = policy_parameter(cache, "window_s", 1, 1e9);
    self->fade_every_us = (int64_t)(window_s * 1e6) / FADES_PER_WINDOW;
    return self;
}

static void on_request(void *bailian, int32_t request) {
    Bailian *self = bailian;
    int64_t fades = self->contexts.ranking.cache->now_us / self->fade_every_us;
    if (fades > self->fades)
        returns_fade(&self->returns, exp((double)(self->fades - fades) / FADES_PER_WINDOW));
    self->fades = fades;
    returns_note(&self->returns, &self->contexts, request);
    contexts_on_request(self, request);
}

static RunHeap *heap_of(Bailian *self, const Run *run) {
    return &self->leaves[self->returns.class[run->last_request]];
}

static void on_evictable(void *self, Run *run) { run_heap_push(heap_of(self, run), run, 0); }
static void on_unevictable(void *self, Run *run) { run_heap_remove(heap_of(self, run), run); }

static Victim choose_victim(void *bailian, int64_t needed_blocks) {
    (void)needed_blocks;
    Bailian *self = bailian;
    Run *victim = NULL;
    double lowest = INFINITY;
    bool is_tied = false;
    for (int32_t class = 0; class < self->returns.class_count; class++) {
        if (!self->leaves[class].count) continue;
        Run *run = run_heap_top(&self->leaves[class]);
        double age_s = (double)(self->contexts.ranking.cache->now_us - run->last_use_us) / 1e6;
        double mean_s = returns_mean_gap_s(&self->returns, class);
        double new_chance = returns_share(&self->returns, class) * -expm1(-self->life_s / mean_s);
        double log_chance = log(new_chance) - age_s / mean_s;
        if (victim && log_chance > lowest) continue;
        is_tied = victim && log_chance == lowest;
        if (!is_tied || run->end > victim->end) victim = run;
        lowest = log_chance;
    }
    return is_tied ? (Victim){victim, 1} : whole_run(victim);
}

const Policy policy_bailian = {
    .run_state_bytes = sizeof(int32_t),
    .needs_replies = true,
    .create = create,
    .choose_victim = choose_victim,
    .on_request = on_request,
    .on_finish = returns_on_finish,
    .merge = policy_always_merge,
    .on_evictable = on_evictable,
    .on_unevictable = on_unevictable,
};
