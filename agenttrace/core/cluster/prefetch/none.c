/* Blocks come up from a tier only when a request is admitted. */
#include "cluster/rule.h"

const Rule prefetch_none = {0};
