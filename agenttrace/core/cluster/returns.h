/* Predicted return times, counted from a request's finish. Reads "idle_edges_s", where each bin of
 * idle age ends, and "still_away" (requests x bins): the chance of no return by then. */
#ifndef AGENTTRACE_CLUSTER_RETURNS_H
#define AGENTTRACE_CLUSTER_RETURNS_H

#include "cluster/cluster.h"

typedef struct {
    int32_t bins;
    const double *edges_s;
    const float *still_away;
} Returns;

Returns returns_read(Cluster *cluster);

/* An idle thread's Gittins index at its present age: the most returns a second that keeping its KV
 * can yield, over all moments at which one could give up. */
double returns_rate(const Cluster *cluster, const Returns *returns, const Thread *thread);

/* The idle age at which that index first falls below `rate`. */
double returns_time_above(const Returns *returns, int32_t request, double rate);

#endif
