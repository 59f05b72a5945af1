/* Chimera (arXiv 2603.22206): a session is given a model once. That is the one with the least
 * predicted backlog, unless a clearly more confident one is within the slack.
 *
 * The default slack and gain in confidence are ours. */
#include "cluster/routing.h"

struct Self {
    double slack, confidence_gain;
    const double *confidence; /* sessions x models */
    int32_t models;
    int32_t *model_after; /* by session: 1 more than its model, or 0 */
    int32_t wanted;
};

static void create(Cluster *cluster, Self *self) {
    for (int32_t i = 0; i < cluster->replica_count; i++)
        self->models = MAX(self->models, cluster->replicas[i].model + 1);
    int64_t length = (int64_t)cluster->trace.sessions * self->models;
    self->confidence = call_f64(cluster->call, "session_confidence", length);
    ALLOCATE(cluster, self->model_after, cluster->trace.sessions);
}

static double delay_s(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    if (self->wanted != NO_MODEL && replica->model != self->wanted) return INFINITY;
    return backlog_s(replica) + own_prefill_s(cluster, job, replica) +
           job->expected_output * decode_step_s(replica, 1, job->input_tokens);
}

static Replica *fastest_of(Cluster *cluster, Self *self, const Job *job, Pool pool, int32_t model) {
    self->wanted = model;
    return cheapest(cluster, self, job, pool, delay_s);
}

static Replica *choose_model(Cluster *cluster, Self *self, const Job *job, Pool pool) {
    const double *confidence = &self->confidence[(int64_t)job->session->index * self->models];
    Replica *fastest = fastest_of(cluster, self, job, pool, NO_MODEL), *surest = fastest;
    double limit_s = (1 + self->slack) * delay_s(cluster, self, job, fastest);
    for (int32_t model = 0; model < self->models; model++) {
        Replica *other = fastest_of(cluster, self, job, pool, model);
        if (other && delay_s(cluster, self, job, other) <= limit_s &&
            confidence[model] > confidence[surest->model])
            surest = other;
    }
    double gain = confidence[surest->model] - confidence[fastest->model];
    return gain >= self->confidence_gain ? surest : fastest;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    int32_t *model_after = &self->model_after[job->session->index];
    Replica *chosen = *model_after ? fastest_of(cluster, self, job, pool, *model_after - 1) : NULL;
    if (!chosen) chosen = choose_model(cluster, self, job, pool);
    if (!*model_after) *model_after = chosen->model + 1;
    return chosen;
}

const Rule router_chimera = {
    STATE_WITH(PARAMETER(slack), PARAMETER(confidence_gain)),
    .create = create,
    .route = route,
};
