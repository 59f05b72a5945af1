/* HexGen-Flow's order (arXiv 2505.05286). A call's budget is its share of the time to its session's
 * deadline, by predicted output. The largest run time + wait - budget goes first; waits grow alike,
 * so that order never changes.
 *
 * Sharing the time by predicted output is ours. */
#include "cluster/routing.h"

struct Self {
    const double *remaining_tokens;
};

static void create(Cluster *cluster, Self *self) {
    self->remaining_tokens = request_column(cluster, "predicted_remaining");
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    double share = fmin(1, job->expected_output / self->remaining_tokens[job->request]);
    double budget_s = share * (job->session->deadline_s - job->arrival_s);
    return job->arrival_s + budget_s - standalone_s(job, job->replica);
}

const Rule queue_urgency = {STATE, .create = create, .rank = rank};
