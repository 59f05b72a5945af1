/* Keys for the first blocks of prompts, as a router gets by hashing their tokens. A prefix is
 * numbered when it is first seen, because its chain is named with knowledge of the future. */
#ifndef AGENTTRACE_PREFIX_KEYS_H
#define AGENTTRACE_PREFIX_KEYS_H

#include "cluster/rule.h"

typedef struct {
    int32_t chain, depth;
    int32_t key;  /* from 1; 0 marks a free place in the table */
    int32_t uses; /* this one included */
} PrefixKey;

/* Zeroed, it is empty. */
typedef struct {
    PrefixKey *table;
    int64_t room;
    int32_t count;
} PrefixKeys;

/* Counts a use of the blocks that hold the job's first `tokens` tokens. */
PrefixKey prefix_key(Cluster *cluster, PrefixKeys *keys, const Job *job, double tokens);

#endif
