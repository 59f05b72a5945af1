/* The plug-in's eviction: the leaf whose claims are worth least, where contexts are told apart by
 * their prompts alone. Its twin is agenttrace_predictors/plugin/contexts.py. */
#include "cache/claims.h"

const Policy policy_reuse = {
    .run_state_bytes = sizeof(ClaimedRun),
    .keeps_two_states = true,
    .needs_replies = true,
    .create = claims_create,
    .choose_victim = claims_choose_victim,
    .on_request = claims_on_request,
    .on_finish = claims_on_finish,
    .on_insert = claims_on_insert,
    .on_split = claims_on_split,
    .merge = claims_merge,
    .on_evictable = claims_on_evictable,
    .on_unevictable = run_heap_on_unevictable,
    .on_evict = claims_on_evict,
};
