/* Continuum (arXiv 2511.02230). After a tool call the KV is pinned for the time t that maximizes
 * CDF(t) x benefit - t, where the benefit is the reload and the queueing that a miss would cost.
 * Pinned programs are served first, then programs in order of arrival. While the request at
 * the head does not fit, the latest program to arrive loses its pin.
 *
 * With firm_pins, as in the authors' fork, a pin is lost only when nothing runs. Ours: the
 * candidate times are eight to a doubling. */
#include "cluster/rule.h"

/* Gaps are kept in bins, eight to a doubling from 1 ms. The longest gap of each bin is a candidate
 * TTL, and the CDF is exact there. */
enum { BINS = 192, BINS_PER_DOUBLING = 8, DELAY_WINDOW = 100 };

typedef struct {
    int32_t total, count[BINS];
    double longest_s[BINS];
} Gaps;

struct Self {
    double min_samples, max_ttl_s, firm_pins;
    Gaps all, **by_tool;
    double delays_s[DELAY_WINDOW], delay_sum_s; /* of requests that found their KV evicted */
    int64_t delays;
    int32_t *turns;                    /* by thread, of its present program */
    double pairs, sum, squares, cross; /* of (turns served, turns left) over ended programs */
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->by_tool, cluster->trace.tools);
    ALLOCATE(cluster, self->turns, cluster->trace.threads);
}

static void add_gap(Gaps *gaps, double gap_s) {
    int bin = (int)fmin(BINS - 1, BINS_PER_DOUBLING * log2(fmax(1, gap_s * 1e3)));
    gaps->total++;
    gaps->count[bin]++;
    gaps->longest_s[bin] = MAX(gaps->longest_s[bin], gap_s);
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    int32_t previous = job->thread->last_request;
    if (previous < 0 || ends_program(cluster, previous)) return;
    Gaps **own = &self->by_tool[cluster->trace.tool[previous]];
    if (!*own) ALLOCATE(cluster, *own, 1);
    add_gap(*own, cluster->now_s - job->thread->idle_since_s);
    add_gap(&self->all, cluster->now_s - job->thread->idle_since_s);
}

static void on_admit(Cluster *cluster, Self *self, Job *job) {
    int32_t history_tokens = MIN(job->thread->context_tokens, job->input_tokens);
    if (2 * (int64_t)job->lease.tip->end * cluster->block_size >= history_tokens) return;
    double *oldest_s = &self->delays_s[self->delays++ % DELAY_WINDOW];
    self->delay_sum_s += cluster->now_s - job->arrival_s - *oldest_s;
    *oldest_s = cluster->now_s - job->arrival_s;
}

/* Over k = 0..n turns served, k and n - k have the same sums. */
static void add_program(Self *self, double n) {
    double sum = n * (n + 1) / 2, squares = sum * (2 * n + 1) / 3;
    self->pairs += n + 1;
    self->sum += sum;
    self->squares += squares;
    self->cross += n * sum - squares;
}

/* Minus the correlation of turns served with turns left. */
static double memoryfulness(const Self *self) {
    double variance = self->pairs * self->squares - self->sum * self->sum;
    return variance > 0 ? (self->sum * self->sum - self->pairs * self->cross) / variance : 1;
}

static double best_ttl_s(const Gaps *gaps, double benefit_s) {
    double best_s = 0, best_gain_s = 0, returned = 0;
    for (int bin = 0; bin < BINS && gaps->longest_s[bin] < benefit_s; bin++) {
        if (!gaps->count[bin]) continue;
        returned += gaps->count[bin];
        double gain_s = returned / gaps->total * benefit_s - gaps->longest_s[bin];
        if (gain_s > best_gain_s) best_gain_s = gain_s, best_s = gaps->longest_s[bin];
    }
    return best_s;
}

static double ttl_s(Cluster *cluster, const Self *self, const Job *job) {
    double delay_s = self->delay_sum_s / (double)MAX(1, MIN(self->delays, DELAY_WINDOW));
    double reload_s = restore_s(cluster, job->replica, job->input_tokens);
    /* At first, gaps are taken to be exponential with a mean of one second. */
    if (self->all.total <= self->min_samples) return log(fmax(1, delay_s + reload_s));
    const Gaps *own = self->by_tool[cluster->trace.tool[job->request]];
    return best_ttl_s(own && own->total > self->min_samples ? own : &self->all,
                      delay_s * memoryfulness(self) + reload_s);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job)) return;
    int32_t *turns = &self->turns[job->thread->index];
    ++*turns;
    if (ends_program(cluster, job->request)) {
        add_program(self, *turns);
        *turns = 0;
        return;
    }
    double pin_s = fmin(ttl_s(cluster, self, job), self->max_ttl_s);
    if (pin_s > 0) hold_begin(cluster, QUEUE, job->replica, job->request, cluster->now_s + pin_s);
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    bool is_pinned = job->thread->held_on == job->replica;
    return job->session->rank - (is_pinned ? cluster->trace.sessions : 0);
}

static double hold_worth(Cluster *cluster, Self *self, Thread *thread) {
    return -cluster->sessions[cluster->trace.session[thread->last_request]].rank;
}

static bool hold_yields(Cluster *cluster, Self *self, Thread *thread, Job *waiting) {
    return !self->firm_pins;
}

const Rule queue_continuum = {
    STATE_WITH(PARAMETER(min_samples), PARAMETER(max_ttl_s), PARAMETER(firm_pins)),
    .create = create,
    .on_arrival = on_arrival,
    .on_admit = on_admit,
    .on_end = on_end,
    .rank = rank,
    .rank_follows = FOLLOWS_SESSION,
    .hold_worth = hold_worth,
    .hold_yields = hold_yields,
};
