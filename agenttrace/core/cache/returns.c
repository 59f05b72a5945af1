#include "cache/returns.h"

/* Keeps logarithms and ratios finite for requests that share a timestamp. */
static const double MIN_GAP_S = 0.001;

void returns_init(Returns *self, Cache *cache) {
    int32_t requests = cache->prompts->count;
    self->class = call_i32(cache->call, "class", requests, 0, MAX_RETURN_CLASSES - 1);
}

static void count_return(ReturnCounts *counts, double gap_s, int32_t added_blocks) {
    double log_gap = log(gap_s);
    counts->returns++;
    counts->gap_s += gap_s;
    counts->log_gap += log_gap;
    counts->log_gap_squared += log_gap * log_gap;
    counts->added_blocks += added_blocks;
}

double returns_note(Returns *self, const Contexts *contexts, int32_t request) {
    const Context *context = context_of(contexts, request);
    if (!context->is_released || context->latest == request) return -1;

    const Cache *cache = contexts->ranking.cache;
    double gap_s = MAX((double)(cache->now_us - context->released_us) / 1e6, MIN_GAP_S);
    int32_t added = cache->prompts->blocks[request] - cache->prompts->blocks[context->latest];
    count_return(&self->all, gap_s, MAX(added, 0));
    count_return(&self->of_class[self->class[context->latest]], gap_s, MAX(added, 0));
    return gap_s;
}

void returns_on_finish(void *self, int32_t request, Run *tip) {
    Returns *returns = &((LearningContexts *)self)->returns;
    const Context *context = context_of(self, request);
    returns->class_count = MAX(returns->class_count, returns->class[request] + 1);
    if (context->latest == request && !context->was_released) {
        returns->all.requests++;
        returns->of_class[returns->class[request]].requests++;
    }
    contexts_on_finish(self, request, tip);
}

static void fade(ReturnCounts *counts, double factor) {
    *counts = (ReturnCounts){counts->requests * factor,        counts->returns * factor,
                             counts->gap_s * factor,           counts->log_gap * factor,
                             counts->log_gap_squared * factor, counts->added_blocks * factor};
}

void returns_fade(Returns *self, double factor) {
    fade(&self->all, factor);
    for (int32_t class = 0; class < self->class_count; class++)
        fade(&self->of_class[class], factor);
}

double returns_share(const Returns *self, int32_t class) {
    const ReturnCounts *own = &self->of_class[class];
    double overall = (self->all.returns + 1) / (self->all.requests + 2);
    /* After fading, returns can outweigh the older requests that they followed. */
    return MIN(1, (own->returns + overall) / (own->requests + 1));
}

double returns_mean_gap_s(const Returns *self, int32_t class) {
    double overall_s = (self->all.gap_s + 1) / (self->all.returns + 1);
    return (self->of_class[class].gap_s + overall_s) / (self->of_class[class].returns + 1);
}

double returns_added_blocks(const Returns *self, int32_t class) {
    double overall = self->all.added_blocks / (self->all.returns + 1);
    return (self->of_class[class].added_blocks + overall) / (self->of_class[class].returns + 1);
}

double returns_gap_quantile_s(const ReturnCounts *counts, double deviations) {
    if (counts->returns <= 0) return 0;
    double mean = counts->log_gap / counts->returns;
    double variance = counts->log_gap_squared / counts->returns - mean * mean;
    return exp(mean + deviations * sqrt(MAX(variance, 0)));
}
