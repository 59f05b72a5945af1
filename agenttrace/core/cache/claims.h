/* Ranks leaves by curves of value over idle age, one curve a request.
 *
 * A thread (one context on one model) claims the blocks of its latest prompt for as long as they
 * stay cached. A claim is worth its request's curve at its present age, and a block the sum of the
 * claims on it: blocks that their thread has moved past are worth nothing. A claim is kept on its
 * deepest run, which is enough because only leaves are ranked.
 *
 * An engine is not told a request's thread. So where "thread" is not given, a request ends the one
 * claim that shares more of its prompt than any other does, whether it extends or rewrites it.
 *
 * Reads "thread" (a request's thread), "age_edges_us" (where each age bin ends) and "retention"
 * (requests x bins, not negative). After the last edge a claim is worth nothing. If
 * "full_blocks" is given, a claim leaves out a partial last block, which a longer prompt replaces.
 */
#ifndef AGENTTRACE_CLAIMS_H
#define AGENTTRACE_CLAIMS_H

#include "cache/list.h"
#include "cache/policy.h"
#include "cache/run_heap.h"

typedef struct Claim Claim;

/* A policy's own state starts with Claims, and its run state with ClaimedRun, so that the
 * functions below serve as its hooks. */
typedef struct {
    RunHeap leaves;
    Cache *cache;
    const int32_t *thread, *full_blocks;
    int32_t bins;
    const int64_t *age_edges_us;
    const float *retention;
    Claim *of_thread; /* by request where threads are not known */
    Link *in_bin;     /* oldest first, so only the heads can be due to move on */
} Claims;

typedef struct {
    Link claims;
    int64_t value; /* fixed point, so that a sum does not depend on the order of its terms */
    int32_t slot;
    int32_t claims_through, their_requests; /* of those on or below it: the count, and the XOR */
} ClaimedRun;

void claims_init(Claims *claims, Cache *cache);
void *claims_create(Cache *cache);
Victim claims_choose_victim(void *self, int64_t needed_blocks);
void claims_on_request(void *self, int32_t request);
void claims_on_finish(void *self, int32_t request, Run *tip);
void claims_on_insert(void *self, Run *run, int32_t request);
void claims_on_split(void *self, Run *upper, Run *lower);
bool claims_merge(void *self, Run *upper, Run *lower);
void claims_on_evictable(void *self, Run *run);
void claims_on_evict(void *self, Run *run, int32_t blocks);

#endif
