/* LBGR (arXiv 2601.18999), as its authors released it: the least predicted latency. That is a fixed
 * price for each token that its own record does not place on the replica, the work already assigned
 * (fading with time, and released when done), and a bias that each replica learns from the
 * latencies that it delivered.
 *
 * The authors' code charges 1 ms a character, and we count four characters to a token. */
#include "cluster/routing.h"

/* The least that the release counts for a request's work, and for a residual. */
static const double LEAST_S = 0.001;

typedef struct {
    double load_s, as_of_s;
    double bias_s, samples; /* the mean residual, with old samples fading */
} Learner;

typedef struct {
    double work_s, load_s, sent_s;
} Sent;

struct Self {
    double half_life_s, learning_rate, token_s, tree_tokens;
    Cache **records;
    Learner *learners;
};

static void create(Cluster *cluster, Self *self) {
    self->records = prompt_records(cluster, self->tree_tokens);
    ALLOCATE(cluster, self->learners, cluster->replica_count);
}

static double faded(const Cluster *cluster, const Self *self, double value, double since_s) {
    return value * exp2((since_s - cluster->now_s) / self->half_life_s);
}

static Sent sent_now(Cluster *cluster, Self *self, const Job *job, const Replica *replica) {
    const Learner *learner = &self->learners[replica->index];
    int32_t hit_blocks = cache_match(self->records[replica->index], job->request);
    int32_t new_tokens = job->input_tokens - tokens_in(cluster, job, hit_blocks);
    return (Sent){fmax(LEAST_S, self->token_s * new_tokens),
                  faded(cluster, self, learner->load_s, learner->as_of_s), cluster->now_s};
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    Sent sent = sent_now(cluster, self, job, replica);
    return sent.work_s + sent.load_s + self->learners[replica->index].bias_s;
}

static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    Sent sent = *(Sent *)job->notes[ROUTER] = sent_now(cluster, self, job, job->replica);
    Learner *learner = &self->learners[job->replica->index];
    learner->load_s = sent.load_s + sent.work_s;
    learner->as_of_s = cluster->now_s;
    cache_serve(self->records[job->replica->index], job->request);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job)) return;
    Learner *learner = &self->learners[cluster->outcome.replica[job->request]];
    Sent sent = *(Sent *)job->notes[ROUTER];
    learner->load_s = fmax(0, faded(cluster, self, learner->load_s, learner->as_of_s) -
                                  faded(cluster, self, sent.work_s, sent.sent_s));
    learner->as_of_s = cluster->now_s;
    if (!self->learning_rate) return;

    /* Recursive least squares on a constant alone is this weighted mean. */
    double residual_s = fmax(LEAST_S, cluster->now_s - sent.sent_s - sent.work_s - sent.load_s);
    learner->samples = (1 - self->learning_rate) * learner->samples + 1;
    learner->bias_s += (residual_s - learner->bias_s) / learner->samples;
}

const Rule router_lbgr = {
    STATE_WITH(PARAMETER(half_life_s), PARAMETER(learning_rate), PARAMETER(token_s),
               PARAMETER(tree_tokens)),
    .create = create,
    .cost = cost,
    .on_dispatch = on_dispatch,
    .on_end = on_end,
};
