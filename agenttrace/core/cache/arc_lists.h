/* The lists of adaptive replacement (Megiddo and Modha, FAST 2003), on leaves only.
 *
 * Blocks used once and blocks used again are two LRU lists, each with a ghost list. A miss on a
 * ghost moves the target size of the first list. A request's misses are all looked up and counted
 * in their lists before room is made. A list with no leaf passes its turn to the other.
 *
 * The functions are a policy's hooks, and stay right when another rule chooses the victims. */
#ifndef AGENTTRACE_ARC_LISTS_H
#define AGENTTRACE_ARC_LISTS_H

#include "cache/ghosts.h"
#include "cache/policy.h"
#include "cache/run_heap.h"

typedef struct Arc Arc;

typedef struct {
    int32_t slot, list;
} ArcRun;

/* `run_offset` is where a run's state has its ArcRun. */
Arc *arc_create(Cache *cache, size_t run_offset);

Victim arc_choose_victim(void *arc, int64_t needed_blocks);
void arc_on_hit(void *arc, Run *run, int32_t request);
void arc_on_miss(void *arc, int32_t request, int32_t start, int32_t end);
void arc_on_insert(void *arc, Run *run, int32_t request);
bool arc_merge(void *arc, Run *upper, Run *lower);
void arc_on_evictable(void *arc, Run *run);
void arc_on_unevictable(void *arc, Run *run);
void arc_on_evict(void *arc, Run *run, int32_t blocks);

#endif
