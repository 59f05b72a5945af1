/* The learned queue without a model: every idle context is pinned for a time that depends on its
 * length alone. A cold request waits rather than evict one, and requests are served by the prefill
 * that they need. */
#include "cluster/pinning.h"

struct Self {
    double pin_s, length_power, aging, pace, short_s;
};

static void create(Cluster *cluster, Self *self) { cluster->queue_window = 128; }

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job) || job->thread->in_flight) return;
    double pin_s = self->pin_s * length_weight(cluster, job->input_tokens, self->length_power);
    if (pin_s > 0) hold_begin(cluster, QUEUE, job->replica, job->request, cluster->now_s + pin_s);
}

static double hold_worth(Cluster *cluster, Self *self, Thread *thread) {
    return thread->in_flight ? INFINITY : thread->idle_since_s;
}

/* A context that has come back is worth more than one that may. */
static bool hold_yields(Cluster *cluster, Self *self, Thread *thread, Job *waiting) {
    return waiting->thread->held_on == waiting->replica && !thread->in_flight;
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return certain_prefill_s(job) + self->aging * job->arrival_s;
}

static int32_t chunk_limit(Cluster *cluster, Self *self, const Job *job) {
    return paced_chunk(cluster, job, self->pace, self->short_s);
}

const Rule queue_pin = {
    STATE_WITH(PARAMETER(pin_s), PARAMETER(length_power), PARAMETER(aging), PARAMETER(pace),
               PARAMETER(short_s)),
    .create = create,
    .on_dispatch = pin_what_is_left,
    .on_end = on_end,
    .rank = rank,
    .chunk_limit = chunk_limit,
    .hold_worth = hold_worth,
    .hold_yields = hold_yields,
    .holds_are_firm = true,
};
