/* The session whose deadline comes first. */
#include "cluster/rule.h"

static double rank(Cluster *cluster, Self *self, Job *job) { return job->session->deadline_s; }

const Rule queue_earliest_deadline = {.rank = rank};
