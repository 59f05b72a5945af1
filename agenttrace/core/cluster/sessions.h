/* When sessions start, and when each sends its next request. */
#ifndef AGENTTRACE_CLUSTER_SESSIONS_H
#define AGENTTRACE_CLUSTER_SESSIONS_H

#include "cluster/names.h"

void sessions_create(Cluster *cluster);
void sessions_start_next(Cluster *cluster);
void sessions_on_end(Cluster *cluster, const Job *job);

#endif
