/* The agenda of the event loop in simulate.c. */
#ifndef AGENTTRACE_CLUSTER_EVENTS_H
#define AGENTTRACE_CLUSTER_EVENTS_H

#include "cluster/names.h"

/* Events of one moment happen in this order. Replicas form their next batch after all of them. */
typedef enum {
    EVENT_STRIDE_END,
    EVENT_KV_READY,
    EVENT_HOLD_END,
    EVENT_SESSION_START,
    EVENT_ARRIVAL,
    EVENT_ENQUEUE,
    EVENT_TIMER, /* plus a RuleKind */
    EVENT_TICK = EVENT_TIMER + RULE_KINDS,
} EventKind;

/* Returns the event's identity; an owner cancels it by forgetting that. */
uint64_t cluster_schedule(Cluster *cluster, EventKind kind, double at_s, void *item);
void cluster_schedule_arrival(Cluster *cluster, int32_t request, double at_s);
void cluster_start_ticks(Cluster *cluster);
/* Something changed that may let the replica admit a request. */
void replica_wake(Cluster *cluster, Replica *replica);

#endif
