/* The rule of agenttrace-gateway, which sees only what it sends and what comes back.
 *
 * docs/gateway.md describes it. predictors/agenttrace_predictors/gateway/routing.py is the same
 * rule, with the reasons for its constants; a test holds them together. */
#include "cluster/routing.h"

static const double RUNNING_WEIGHT = 4, EXTENDING_SHARE = 0.8;
static const double MAX_LIFETIME_S = 3600, NEARLY = 0.7, LIFETIME_STEP = 1.1;

typedef struct {
    Link link;
    bool is_counted;
    Replica *home;
    /* After its latest reply. */
    Replica *rested_on;
    double tokens, rested_s;
} Context;

struct Self {
    double active_s, move_gap, lifetime_s;
    Context *contexts, **mains;
    double *weighted_tokens; /* by replica */
    Link resting;            /* the contexts that count as load between requests, oldest first */
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->contexts, cluster->trace.threads);
    ALLOCATE(cluster, self->mains, cluster->trace.sessions);
    ALLOCATE(cluster, self->weighted_tokens, cluster->replica_count);
    list_init(&self->resting);
    self->lifetime_s = MAX_LIFETIME_S;
}

static void stop_counting(Self *self, Context *context) {
    if (!context->is_counted) return;
    list_remove(&context->link);
    self->weighted_tokens[context->rested_on->index] -= context->tokens;
    context->is_counted = false;
}

static double load(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    return self->weighted_tokens[replica->index] / capacity_tokens(cluster, replica);
}

/* Where its cache is, if that is likely to have lasted. A fork shares its session's main one. */
static Replica *warm_home(const Cluster *cluster, Self *self, const Job *job, Context *context) {
    Context **main = &self->mains[job->session->index];
    if (!*main) *main = context;
    if (!context->home && (*main)->tokens && job->input_tokens >= EXTENDING_SHARE * (*main)->tokens)
        return (*main)->home;
    bool is_cold = context->rested_on && cluster->now_s - context->rested_s > self->lifetime_s;
    return is_cold ? NULL : context->home;
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    while (!list_is_empty(&self->resting)) {
        Context *oldest = LIST_ITEM(self->resting.next, Context, link);
        if (oldest->rested_s > cluster->now_s - self->active_s) break;
        stop_counting(self, oldest);
    }
    Context *context = &self->contexts[job->thread->index];
    stop_counting(self, context);
    Replica *home = if_in(pool, warm_home(cluster, self, job, context));
    Replica *best = cheapest(cluster, self, job, pool, load);
    if (home && load(cluster, self, job, home) <= load(cluster, self, job, best) + self->move_gap)
        best = home;
    self->weighted_tokens[best->index] += RUNNING_WEIGHT * job->input_tokens;
    job->notes[ROUTER][0] = best->index + 1;
    return context->home = best;
}

/* From the cached count that the reply reports. */
static void learn(Self *self, const Job *job, const Context *context) {
    double idle_s = job->arrival_s - context->rested_s;
    bool is_telling = NEARLY * self->lifetime_s < idle_s && idle_s <= self->lifetime_s;
    if (!is_telling || job->input_tokens < EXTENDING_SHARE * context->tokens) return;
    double step = 2.0 * job->hit_tokens >= context->tokens ? LIFETIME_STEP : 1 / LIFETIME_STEP;
    self->lifetime_s = fmin(self->lifetime_s * step, MAX_LIFETIME_S);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    int32_t index = (int32_t)job->notes[ROUTER][0] - 1;
    if (index < 0) return;
    self->weighted_tokens[index] -= RUNNING_WEIGHT * job->input_tokens;
    if (!was_served(cluster, job)) return;
    Context *context = &self->contexts[job->thread->index];
    Replica *replica = &cluster->replicas[index];
    if (context->rested_on == replica) learn(self, job, context);
    stop_counting(self, context);
    context->home = context->rested_on = replica;
    context->tokens = job_tokens(job);
    context->rested_s = cluster->now_s;
    context->is_counted = true;
    self->weighted_tokens[index] += context->tokens;
    list_append(&self->resting, &context->link);
}

const Rule router_gateway = {
    STATE_WITH(PARAMETER(active_s), PARAMETER(move_gap)),
    .create = create,
    .route = route,
    .on_end = on_end,
};
