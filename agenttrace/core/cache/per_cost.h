/* Weighs a leaf's distance from a use against the cost of computing its last block again, as
 * PrefixSim's compute-aware policies do (arXiv 2609.28870). */
#ifndef AGENTTRACE_PER_COST_H
#define AGENTTRACE_PER_COST_H

#include "cache/run_heap.h"

/* Above 0, and never more than that of the entry's parent in the heap. */
typedef double Distance(const void *self, const HeapEntry *entry);

/* The argument "cost_slope", or 0 without it: a block at depth d costs 1 + slope x d. */
double cost_slope(Call *call);

/* The leaf of most distance for its cost; the least recently used on ties. */
Run *farthest_per_cost(const RunHeap *leaves, double slope, Distance *distance, const void *self);

#endif
