/* Where a request to a hybrid model can resume.
 *
 * Such a model has layers that keep a sliding window or a recurrent state in place of KV for every
 * token. A cached prefix can be reused only up to a depth at which those were saved: a checkpoint.
 * vLLM 0.35 saves one at the end of each prompt, and one where a request found more of its prefix
 * than it could use, so that the next request to branch there can.
 *
 * Under a policy that `keeps_two_states`, a context keeps the one that its latest request resumed
 * from too, in case the next rewrites that request's end. Earlier ones go before all else, but for
 * those at which contexts branch. */
#ifndef AGENTTRACE_CHECKPOINTS_H
#define AGENTTRACE_CHECKPOINTS_H

#include "cache/cache.h"

/* 0 for a model whose every layer keeps every token. */
int64_t checkpoint_blocks(const Cache *cache, int32_t depth);

/* The blocks of the request's cached prefix that it can reuse. Changes nothing. */
int32_t checkpoints_match(const Cache *cache, int32_t request);

/* The same for a request that has pinned `tip`, and goes on to a prompt of `blocks`. The checkpoint
 * that it resumes from is used now, and all on its way start to age. */
int32_t checkpoints_resume(Cache *cache, Run *tip, int32_t blocks);

/* The same in a tier, for a request that has `had_blocks` already. Only a checkpoint that it loads
 * counts as used, and that one then stays for as long as its blocks do. */
int32_t checkpoints_load(Cache *cache, Run *tip, int32_t blocks, int32_t had_blocks);

/* After a resume, where the policy `keeps_two_states`: as far as there is room, pins with `tip` the
 * checkpoint that it resumed from, and those at which contexts branch. */
void checkpoints_keep(Cache *cache, Run *tip, int32_t resumed_blocks);

/* Saves a checkpoint at this depth of the request's prompt, if that is cached and there is room. */
void checkpoint_save(Cache *cache, int32_t request, int32_t depth, bool ends_prompt);

/* After a request has released `tip`. Under LRU, as in vLLM, its checkpoint has aged since it was
 * saved, so it goes before the prompt does. Any other policy keeps the two together. */
void checkpoint_release(Cache *cache, Run *tip);

/* After cache_hold: pins with `tip` the checkpoint that a prompt matched to `depth` resumes from.
 */
void checkpoint_hold(Cache *cache, Run *tip, int32_t depth);

#endif
