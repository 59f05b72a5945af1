/* What a cache has seen so far of contexts coming back, by the class of their previous request.
 *
 * It learns from the requests that it is shown and in their order, so it holds no future whatever
 * drives the cache. Reads "class", a request's class. */
#ifndef AGENTTRACE_RETURNS_H
#define AGENTTRACE_RETURNS_H

#include "cache/contexts.h"

enum { MAX_RETURN_CLASSES = 256 };

typedef struct {
    double requests, returns;
    /* Sums over the returns. */
    double gap_s, log_gap, log_gap_squared, added_blocks;
} ReturnCounts;

typedef struct {
    const int32_t *class;
    int32_t class_count;
    ReturnCounts all, of_class[MAX_RETURN_CLASSES];
} Returns;

/* A policy's own state starts with these two members. */
typedef struct {
    Contexts contexts;
    Returns returns;
} LearningContexts;

void returns_init(Returns *self, Cache *cache);

/* Call before contexts_on_request. Returns the gap since the context's release, or -1 if none. */
double returns_note(Returns *self, const Contexts *contexts, int32_t request);

/* The policy's on_finish. A request counts only then, as its class may depend on its reply. */
void returns_on_finish(void *self, int32_t request, Run *tip);

/* Weighs all that has been seen by `factor`. */
void returns_fade(Returns *self, double factor);

/* Estimates for a class. Each counts the mean over all classes as one more sample. */
double returns_share(const Returns *self, int32_t class);
double returns_mean_gap_s(const Returns *self, int32_t class);
double returns_added_blocks(const Returns *self, int32_t class);

/* The quantile of a log-normal fit that lies `deviations` above the median. */
double returns_gap_quantile_s(const ReturnCounts *counts, double deviations);

#endif
