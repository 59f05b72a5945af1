/* A replica's queue. */
#ifndef AGENTTRACE_CLUSTER_WAITING_H
#define AGENTTRACE_CLUSTER_WAITING_H

#include "cluster/names.h"

void waiting_add(Cluster *cluster, Job *job);
void waiting_add_preempted(Cluster *cluster, Job *job);
Job *waiting_head(Cluster *cluster, Replica *replica);
void waiting_remove_head(Cluster *cluster, Job *head);
double job_rank(Cluster *cluster, Job *job);

#endif
