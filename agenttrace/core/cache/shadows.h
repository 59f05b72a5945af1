/* Caches that run other policies beside a real one, to tell which would have hit most of late.
 *
 * A shadow pins a prompt from its request's arrival to its end, as the real cache does. Otherwise
 * it would punish a policy for evicting running prompts, which the real cache never allows. */
#ifndef AGENTTRACE_SHADOWS_H
#define AGENTTRACE_SHADOWS_H

#include "cache/policy.h"

enum { SHADOWS = 3 };

typedef struct Shadows Shadows;

/* Reads "thread", a request's thread. */
Shadows *shadows_create(Cache *real, const Policy *const policies[SHADOWS]);

void shadows_on_request(Shadows *self, int32_t request);
void shadows_on_finish(Shadows *self, int32_t request);

/* The place in `policies` of the one that has hit most blocks, the earliest on ties. None counts
 * as more than a cacheful behind, so that a long bad spell is not held against it for ever. */
int shadows_leader(const Shadows *self);

#endif
