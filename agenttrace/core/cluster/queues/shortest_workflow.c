/* Chimera's and Maestro's order: the session with the least predicted output still to come. */
#include "cluster/rule.h"

struct Self {
    const double *remaining_tokens;
};

static void create(Cluster *cluster, Self *self) {
    self->remaining_tokens = request_column(cluster, "predicted_remaining");
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return self->remaining_tokens[job->request];
}

const Rule queue_shortest_workflow = {STATE, .create = create, .rank = rank};
