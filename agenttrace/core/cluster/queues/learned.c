/* Pins and queue order from the predicted return time.
 *
 * An idle context is worth its return rate times the seconds that bringing it back would cost, for
 * each replica's worth of memory that it takes. It is pinned for as long as that stays above a
 * price, so a cold request waits, even on an idle GPU, rather than evict what is about to be used.
 * A request pins what is left of its context when it arrives. Requests are served by the seconds of
 * prefill that they need, and waiting both moves a request up and raises the price that it can pay.
 *
 * The return rate is the Gittins index at the context's present age. A long context that loses its
 * place waits longest for a new one, so its worth is multiplied by its length over the mean
 * prompt's, to the power length_power. */
#include "cluster/pinning.h"
#include "cluster/returns.h"

struct Self {
    double price, length_power, patience_s, aging, pace, short_s;
    Returns returns;
};

static void create(Cluster *cluster, Self *self) {
    self->returns = returns_read(cluster);
    cluster->queue_window = 128;
}

/* Seconds that a whole memory of such contexts would take to bring back, weighted by length. */
static double refill_s(const Cluster *cluster, const Self *self, const Replica *replica,
                       double tokens) {
    return restore_s(cluster, replica, tokens) / tokens * capacity_tokens(cluster, replica) *
           length_weight(cluster, tokens, self->length_power);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job) || job->thread->in_flight) return;
    double least_rate = self->price / refill_s(cluster, self, job->replica, job->input_tokens);
    double pin_s = returns_time_above(&self->returns, job->request, least_rate);
    if (pin_s > 0) hold_begin(cluster, QUEUE, job->replica, job->request, cluster->now_s + pin_s);
}

static double hold_worth(Cluster *cluster, Self *self, Thread *thread) {
    if (thread->in_flight) return INFINITY;
    return returns_rate(cluster, &self->returns, thread) *
           refill_s(cluster, self, thread->held_on, thread->context_tokens);
}

static bool hold_yields(Cluster *cluster, Self *self, Thread *thread, Job *waiting) {
    double bid = self->price + (cluster->now_s - waiting->arrival_s) / self->patience_s;
    return hold_worth(cluster, self, thread) < bid ||
           (waiting->thread->held_on == waiting->replica && !thread->in_flight);
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return certain_prefill_s(job) + self->aging * job->arrival_s;
}

static int32_t chunk_limit(Cluster *cluster, Self *self, const Job *job) {
    return paced_chunk(cluster, job, self->pace, self->short_s);
}

const Rule queue_learned = {
    STATE_WITH(PARAMETER(price), PARAMETER(length_power), PARAMETER(patience_s), PARAMETER(aging),
               PARAMETER(pace), PARAMETER(short_s)),
    .create = create,
    .on_dispatch = pin_what_is_left,
    .on_end = on_end,
    .rank = rank,
    .chunk_limit = chunk_limit,
    .hold_worth = hold_worth,
    .hold_yields = hold_yields,
    .holds_are_firm = true,
};
