/* Finds the lowest of many ranks that change with time, without looking at them all.
 *
 * This is a kinetic tournament (Basch, Guibas and Hershberger, 1997). Each match remembers its
 * winner and how long that result holds, so only the matches that have run out are played again. */
#ifndef AGENTTRACE_CLUSTER_TOURNAMENT_H
#define AGENTTRACE_CLUSTER_TOURNAMENT_H

#include "binding/call.h"

/* A rank changes by `per_s` each second until `until_s`, when it must be taken again. */
typedef struct {
    double per_s, until_s;
} Drift;

typedef struct {
    double rank, ranked_s;
    Drift drift;
    uint64_t order; /* the lower wins a tie */
    int32_t leaf;
} Contender;

typedef struct {
    Contender *winner; /* NULL if nobody is below it */
    double until_s;
} Match;

/* Zeroed, it is empty. */
typedef struct {
    Match *matches; /* 1 is the final, 2i and 2i + 1 feed i, and leaves start at `leaves` */
    int32_t *free_leaves;
    int32_t leaves, free_count;
} Tournament;

/* Sets the contender's rank, ranked_s and drift. */
typedef void Rerank(void *context, Contender *contender);

void tournament_add(Call *call, Tournament *tournament, Contender *contender);
void tournament_remove(Tournament *tournament, Contender *contender);
/* The contender's rank will be taken again before the next winner is named. */
void tournament_expire(Tournament *tournament, Contender *contender);
/* The tournament must not be empty, and `now_s` never decreases. `rerank` may be NULL if no rank
 * ever runs out. */
Contender *tournament_winner(Tournament *tournament, double now_s, Rerank *rerank, void *context);

#endif
