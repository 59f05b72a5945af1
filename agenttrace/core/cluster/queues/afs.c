/* SAGA's agent fair share (arXiv 2605.00528): tenants get service in proportion to their urgency,
 * the sum over their tasks of work left by time left. Shares are kept by stride scheduling.
 *
 * Stride scheduling is ours, and nothing is preempted. */
#include "cluster/routing.h"

/* So that a missed deadline is very urgent, but not infinitely. */
static const double MIN_SLACK_S = 0.1, MAX_SLACK_S = 1e9;

typedef struct {
    double urgency, pass;
} Share;

struct Self {
    const double *remaining_tokens;
    Share *shares;
    double pass; /* of the latest admission */
};

static void create(Cluster *cluster, Self *self) {
    self->remaining_tokens = request_column(cluster, "predicted_remaining");
    ALLOCATE(cluster, self->shares, cluster->trace.tenants);
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    Share *share = &self->shares[job->tenant->index];
    if (job->tenant->in_flight == 1) *share = (Share){0, fmax(share->pass, self->pass)};
    double slack_s =
        fmin(fmax(job->session->deadline_s - cluster->now_s, MIN_SLACK_S), MAX_SLACK_S);
    share->urgency += job->notes[QUEUE][0] =
        fmax(1, self->remaining_tokens[job->request]) / slack_s;
}

static double call_s(Cluster *cluster, Self *self, Job *job) {
    return standalone_s(job, job->replica);
}

/* Where the tenant's pass would stand once this call is served. */
static double rank(Cluster *cluster, Self *self, Job *job) {
    const Share *share = &self->shares[job->tenant->index];
    return share->pass + call_s(cluster, self, job) / fmax(share->urgency, job->notes[QUEUE][0]);
}

static void on_admit(Cluster *cluster, Self *self, Job *job) {
    Share *share = &self->shares[job->tenant->index];
    self->pass = fmax(self->pass, share->pass);
    share->pass = rank(cluster, self, job);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    self->shares[job->tenant->index].urgency -= job->notes[QUEUE][0];
}

const Rule queue_afs = {
    STATE,
    .create = create,
    .on_arrival = on_arrival,
    .on_admit = on_admit,
    .on_end = on_end,
    .rank = rank,
    .rank_follows = FOLLOWS_TENANT,
    .rank_in_tenant = call_s,
};
