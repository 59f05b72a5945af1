/* Oracle: makes room by Belady's rule, then inserts. Optimal in blocks among policies that cache
 * every prompt. */
#include "cache/farthest.h"

const Policy policy_belady = {FARTHEST_HOOKS};
