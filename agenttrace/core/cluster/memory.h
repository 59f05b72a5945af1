/* Who has a replica's blocks: running jobs by leases, and idle threads by holds. */
#ifndef AGENTTRACE_CLUSTER_MEMORY_H
#define AGENTTRACE_CLUSTER_MEMORY_H

#include "cluster/job.h"

Cache *cache_at_now(const Cluster *cluster, Cache *cache);
int64_t job_missing_blocks(const Cluster *cluster, const Job *job, const Replica *replica);
/* What a hybrid model's window or state takes while the job runs. */
int64_t job_state_blocks(const Job *job, const Cache *cache);
/* Returns how many blocks of its own reply a preempted job found again. */
int32_t lease_open(Cluster *cluster, Job *job);
void lease_publish(Cluster *cluster, const Job *job, Lease *lease, int32_t blocks);
void lease_close(Cluster *cluster, Job *job, Lease *lease);
/* Tells the caches of the replica that prefilled a request that it has finished on its decoder. */
void prefiller_on_finish(Cluster *cluster, Replica *prefiller, const Job *job);
/* Pins what the replica has of the request's prompt for its thread, until `until_s`, or if the
 * thread's next request comes sooner, until that is admitted. */
void hold_begin(Cluster *cluster, RuleKind holder, Replica *replica, int32_t request,
                double until_s);
void hold_end(Cluster *cluster, Thread *thread);
/* Ends the hold of least worth; for a waiting job, only one that yields to it. */
bool holds_give_way(Cluster *cluster, Replica *replica, Job *waiting);

#endif
