#include "cache/per_cost.h"

#include <math.h>

typedef struct {
    const RunHeap *leaves;
    double slope;
    Distance *distance;
    const void *self;
    Run *best;
    double best_ratio;
} Search;

double cost_slope(Call *call) {
    double slope = call_has(call, "cost_slope") ? call_number(call, "cost_slope") : 0;
    if (!(slope >= 0 && isfinite(slope))) call_fail(call, "cost_slope is %g", slope);
    return slope;
}

/* No cost is below 1, so nothing under an entry that is nearer than the best ratio can beat it. */
static void search_from(Search *search, int64_t slot) {
    if (slot >= search->leaves->count || isinf(search->best_ratio)) return;
    const HeapEntry *entry = &search->leaves->entries[slot];
    double distance = search->distance(search->self, entry);
    if (distance < search->best_ratio) return;
    double ratio = distance / (1 + search->slope * entry->run->end);
    if (!search->best || ratio > search->best_ratio ||
        (ratio == search->best_ratio && entry->last_use_order < search->best->last_use_order))
        search->best = entry->run, search->best_ratio = ratio;
    search_from(search, 2 * slot + 1);
    search_from(search, 2 * slot + 2);
}

Run *farthest_per_cost(const RunHeap *leaves, double slope, Distance *distance, const void *self) {
    if (!slope) return run_heap_top(leaves);
    Search search = {.leaves = leaves, .slope = slope, .distance = distance, .self = self};
    search_from(&search, 0);
    return search.best;
}
