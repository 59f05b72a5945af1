/* Oracle: inserts, then makes room by Belady's rule, so new blocks may be the ones to go. */
#include "cache/farthest.h"

const Policy policy_belady_bypass = {FARTHEST_HOOKS, .may_decline = true};
