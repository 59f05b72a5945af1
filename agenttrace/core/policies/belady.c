/* Oracle: makes room by Belady's rule, then inserts. Optimal in blocks among policies that cache
 * every prompt.
 *
 * With block costs it is `belady-cost`, like PrefixSim's belady_compute (arXiv 2609.28870): the
 * next use is divided by the prefill time of the leaf's last block. */
#include "cache/farthest.h"

const Policy policy_belady = {FARTHEST_HOOKS};
