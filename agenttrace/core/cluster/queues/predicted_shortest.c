/* The call with the shortest predicted run time. */
#include "cluster/routing.h"

static double rank(Cluster *cluster, Self *self, Job *job) {
    return standalone_s(job, job->replica);
}

const Rule queue_predicted_shortest = {.rank = rank};
