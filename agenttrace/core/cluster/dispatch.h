/* A job's way into the cluster, between replicas and out. */
#ifndef AGENTTRACE_CLUSTER_DISPATCH_H
#define AGENTTRACE_CLUSTER_DISPATCH_H

#include "cluster/replica.h"

void job_arrive(Cluster *cluster, int32_t request);
/* Sends a job that admission held, to where it was routed if `replica` cannot serve it. */
void job_dispatch(Cluster *cluster, Job *job, Replica *replica);
/* Moves the next waiting job that has not yet begun, if there is one and `to` can serve it. */
void job_steal(Cluster *cluster, Replica *from, Replica *to);
void job_owe_prefill(Job *job, int32_t tokens);
void job_hand_over(Cluster *cluster, Job *job);
void job_finish(Cluster *cluster, Job *job);
bool replica_can_serve(const Cluster *cluster, const Replica *replica, const Job *job);
/* The decode replicas that could take over from `prefiller`. Valid until the next call. */
Pool cluster_decoders(Cluster *cluster, const Job *job, const Replica *prefiller);

#endif
