/* What a simulation returns to Python. */
#ifndef AGENTTRACE_CLUSTER_OUTCOME_H
#define AGENTTRACE_CLUSTER_OUTCOME_H

#include <stdint.h>

typedef enum { SERVED, TOO_LARGE, TURNED_AWAY } Fate;

typedef struct {
    /* By request. */
    double *arrival_s, *admitted_s, *first_token_s, *transferred_s, *finish_s, *idle_before_s;
    int32_t *fate, *replica, *decoder, *admission_rank, *hit_blocks, *preemptions;
    /* By level: the GPU, then each tier. */
    int64_t *level_hit_tokens;
    /* By replica. */
    double *busy_s;
    /* Totals. */
    double *recomputed_tokens, *loaded_bytes, *stored_bytes, *prefetched_bytes, *transferred_bytes;
} Outcome;

#endif
