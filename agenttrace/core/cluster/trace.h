/* The logged requests, and the state of the sessions, tenants and threads that send them. */
#ifndef AGENTTRACE_CLUSTER_TRACE_H
#define AGENTTRACE_CLUSTER_TRACE_H

#include "cache/cache.h"
#include "cache/list.h"
#include "cluster/names.h"

enum { MAX_REQUEST_TOKENS = 1 << 29, NO_MODEL = -1 };

/* Columns by request. A rule may read `calls_tool` and `tool` only of a finished request. */
typedef struct {
    const int32_t *input_tokens, *output_tokens, *session, *thread, *tenant, *agent, *model;
    const int32_t *calls_tool; /* 0, 1, or -1 where the log does not say */
    const int32_t *tool;
    const double *time_s;
    const double *predicted_output; /* NULL without a predictor */
    int32_t sessions, threads, tenants, agents, tools;
} Trace;

typedef struct {
    int32_t index, first_request, unfinished;
    int32_t rank;   /* in order of start; -1 before it */
    double start_s; /* simulated */
    double shift_s; /* simulated less recorded time, at its latest arrival */
    double deadline_s;
    Link contenders; /* its waiting jobs, if their ranks follow it */
} Session;

typedef struct {
    int32_t index, in_flight;
    int64_t generated_tokens; /* counted only if ranks follow tenants */
    Link contenders;          /* its first waiting job on each replica, if ranks follow it */
} Tenant;

/* One context on one model: the unit that comes back for its cached prompt. */
typedef struct {
    int32_t index, turns, in_flight;
    int32_t last_request; /* the latest to finish; -1 before that */
    int32_t context_tokens;
    double idle_since_s;
    Replica *replica; /* where its latest request went */
    Replica *finished_on;
    Link on_replica;
    double prefetched_s; /* when a prefetch of its blocks ends */

    /* A hold keeps its blocks pinned between requests. */
    Run *held;
    Replica *held_on;
    Session *held_for;
    const ActiveRule *holder;
    Link among_holds;
    uint64_t hold_end_event;
} Thread;

#endif
