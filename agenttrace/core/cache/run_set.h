/* Runs in an array. Removing one moves the last into its place. A run's state starts with an
 * int32_t that holds its index. */
#ifndef AGENTTRACE_RUN_SET_H
#define AGENTTRACE_RUN_SET_H

#include "cache/cache.h"

typedef struct {
    Run **runs;
    int32_t count, room;
} RunSet;

static inline int32_t *run_set_index(Run *run) { return (int32_t *)run->state; }

static inline void run_set_add(RunSet *set, Call *call, Run *run) {
    if (set->count == set->room) {
        set->room = MAX(64, 2 * set->room);
        set->runs = call_grow(call, set->runs, set->room, sizeof(Run *));
    }
    set->runs[*run_set_index(run) = set->count++] = run;
}

static inline void run_set_remove(RunSet *set, Run *run) {
    Run *last = set->runs[--set->count];
    set->runs[*run_set_index(last) = *run_set_index(run)] = last;
}

#endif
