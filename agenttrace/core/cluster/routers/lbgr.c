/* LBGR (arXiv 2601.18999): the least predicted latency. That is the request's own work, the work
 * already assigned (fading with time, and released when done), and a linear residual that each
 * replica learns from the latencies that it delivered. */
#include "cluster/routing.h"

enum { FEATURES = 4 };

typedef struct {
    double load_s, as_of_s;
    double weights[FEATURES];
} Learner;

typedef struct {
    double work_s, load_s, sent_s, hit_tokens;
} Sent;

struct Self {
    double half_life_s, learning_rate;
    Learner *learners;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->learners, cluster->replica_count);
}

static double faded(const Cluster *cluster, const Self *self, double value, double since_s) {
    return value * exp2((since_s - cluster->now_s) / self->half_life_s);
}

static Sent sent_now(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    const Learner *learner = &self->learners[replica->index];
    int32_t hit_tokens = cached_tokens(cluster, job, replica);
    return (Sent){prefill_s(replica, hit_tokens, job->input_tokens),
                  faded(cluster, self, learner->load_s, learner->as_of_s), cluster->now_s,
                  hit_tokens};
}

/* Tokens are priced in seconds, so that all features have one scale. */
static double predict_s(const Learner *learner, const Job *job, const Replica *replica, Sent sent,
                        double *features) {
    features[0] = sent.hit_tokens * replica->cost.token_s;
    features[1] = (job->input_tokens - sent.hit_tokens) * replica->cost.token_s;
    features[2] = sent.load_s;
    features[3] = 1;
    double latency_s = sent.work_s + sent.load_s;
    for (int i = 0; i < FEATURES; i++) latency_s += learner->weights[i] * features[i];
    return latency_s;
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double features[FEATURES];
    Sent sent = sent_now(cluster, self, job, replica);
    return predict_s(&self->learners[replica->index], job, replica, sent, features);
}

static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    Sent sent = *(Sent *)job->notes[ROUTER] = sent_now(cluster, self, job, job->replica);
    Learner *learner = &self->learners[job->replica->index];
    learner->load_s = sent.load_s + sent.work_s;
    learner->as_of_s = cluster->now_s;
}

/* Normalized least mean squares. */
static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job)) return;
    const Replica *replica = &cluster->replicas[cluster->outcome.replica[job->request]];
    Learner *learner = &self->learners[replica->index];
    Sent sent = *(Sent *)job->notes[ROUTER];
    learner->load_s = fmax(0, faded(cluster, self, learner->load_s, learner->as_of_s) -
                                  faded(cluster, self, sent.work_s, sent.sent_s));
    learner->as_of_s = cluster->now_s;

    double features[FEATURES], norm = 0;
    double error_s =
        cluster->now_s - sent.sent_s - predict_s(learner, job, replica, sent, features);
    for (int i = 0; i < FEATURES; i++) norm += features[i] * features[i];
    for (int i = 0; i < FEATURES; i++)
        learner->weights[i] += self->learning_rate * error_s * features[i] / norm;
}

const Rule router_lbgr = {
    STATE_WITH(PARAMETER(half_life_s), PARAMETER(learning_rate)),
    .create = create,
    .cost = cost,
    .on_dispatch = on_dispatch,
    .on_end = on_end,
};
