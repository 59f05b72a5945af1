/* Belady's rule in a cluster. */
#ifndef AGENTTRACE_CLUSTER_FORESIGHT_H
#define AGENTTRACE_CLUSTER_FORESIGHT_H

#include "cache/cache.h"
#include "cluster/names.h"

Cache *foresight_cache(Cluster *cluster, int64_t capacity_blocks, bool may_decline);
/* The request's arrival has been fixed, or it has been admitted or rejected. */
void foresight_update(Cluster *cluster, int32_t request, bool is_past);

#endif
