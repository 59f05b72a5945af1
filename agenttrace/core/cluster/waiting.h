/* A replica's queue. */
#ifndef AGENTTRACE_CLUSTER_WAITING_H
#define AGENTTRACE_CLUSTER_WAITING_H

#include "cache/list.h"
#include "cluster/names.h"

void waiting_add(Cluster *cluster, Job *job);
void waiting_add_preempted(Cluster *cluster, Job *job);
/* The ranks of a session's or a tenant's `contenders` may have changed. */
void waiting_rerank(Link *contenders);
Job *waiting_head(Cluster *cluster, Replica *replica);
void waiting_remove_head(Cluster *cluster, Job *head);
double job_rank(Cluster *cluster, Job *job);

#endif
