/* A replica's continuous batching. The first four take an engine's lead rank, and act on all. */
#ifndef AGENTTRACE_CLUSTER_ENGINE_H
#define AGENTTRACE_CLUSTER_ENGINE_H

#include <stdbool.h>
#include <stdint.h>

#include "cluster/names.h"

void replica_plan(Cluster *cluster, Replica *replica);
void replica_begin_stride(Cluster *cluster, Replica *replica, int64_t steps);
void replica_cut_stride(Cluster *cluster, Replica *replica);
void replica_end_stride(Cluster *cluster, Replica *replica);
void job_on_kv_ready(Cluster *cluster, Job *job);

/* For a queue that plans prefills. The first admits the head of its replica's queue, and returns
 * whether that can compute in this step: it may not fit, or have KV to load. The second gives a
 * running prefill its part of the step, and returns the tokens that it takes from the budget. */
bool job_admit(Cluster *cluster, Job *head);
int32_t job_schedule_chunk(Cluster *cluster, Job *job, int32_t budget);

#endif
