/* A weighted sum of what a request would cost on each replica, in seconds. Its own prefill has
 * weight 1, and `agenttrace tune` finds the others.
 *
 * queue weighs the wait before its prefill: the prefills ahead, the network and any activation.
 * stall weighs its prefill times the requests that it holds up, and decode its expected output
 * times the step of the batch that it would join. memory weighs the share of KV that is in use or
 * queued for, to the fourth power. returns weighs its prefill times awaited_share, and slo weighs
 * added_misses. */
#include "cluster/returns.h"
#include "cluster/routing.h"

struct Self {
    double queue, stall, decode, memory, returns, slo, doubt;
    Returns predicted; /* no bins without a predictor */
};

/* A return counts if it comes within this long. */
static const double HORIZON_S = 30;

static void create(Cluster *cluster, Self *self) {
    if (call_has(cluster->call, "still_away")) self->predicted = returns_read(cluster);
}

static double still_away(const Returns *returns, int32_t request, double age_s) {
    const float *away = &returns->still_away[(int64_t)request * returns->bins];
    double from_s = 0, before = 1;
    for (int32_t bin = 0; bin < returns->bins; from_s = returns->edges_s[bin], before = away[bin++])
        if (age_s < returns->edges_s[bin])
            return before +
                   (away[bin] - before) * (age_s - from_s) / (returns->edges_s[bin] - from_s);
    return before;
}

/* Without a predictor, a context is taken to be as likely as not to stay away as long again. */
static double return_chance(const Cluster *cluster, const Self *self, const Thread *thread) {
    double age_s = cluster->now_s - thread->idle_since_s;
    if (!self->predicted.bins) return HORIZON_S / (HORIZON_S + age_s);
    double away = still_away(&self->predicted, thread->last_request, age_s);
    double later = still_away(&self->predicted, thread->last_request, age_s + HORIZON_S);
    return away > 0 ? 1 - later / away : 0;
}

/* The share of its memory that idle contexts are expected back for. Only the latest that fit
 * count: older ones will have been evicted. */
static double awaited_share(const Cluster *cluster, const Self *self, const Replica *replica) {
    double capacity = capacity_tokens(cluster, replica), seen = 0, awaited = 0;
    for (const Link *link = replica->threads.previous; link != &replica->threads && seen < capacity;
         link = link->previous) {
        const Thread *thread = LIST_ITEM(link, Thread, on_replica);
        seen += MAX(thread->context_tokens, cluster->block_size);
        if (thread->last_request >= 0 && !thread->in_flight)
            awaited += thread->context_tokens * return_chance(cluster, self, thread);
    }
    return awaited / capacity;
}

/* A smooth step from 0 to 1, which is a half when no time is to spare. */
static double in_time(const Self *self, double spare_s, double allowed_s) {
    double x = spare_s / (self->doubt * allowed_s);
    return 0.5 + 0.5 * x / sqrt(1 + x * x);
}

/* How many requests are expected to miss the SLO for it: itself, and those already decoding. */
static double added_misses(const Cluster *cluster, const Self *self, const Job *job,
                           const Replica *replica, double ttft_s, double own_s) {
    double limit_s = cluster->slo_tpot_s, step_s = expected_tpot_s(job, replica);
    double misses = 1 - in_time(self, cluster->slo_ttft_s - ttft_s, cluster->slo_ttft_s) *
                            in_time(self, limit_s - step_s, limit_s);
    double before_s = decode_step_s(replica, replica->requests, (double)replica->context_tokens);
    /* Tokens are counted when a stride ends, so time is taken from its start too. */
    double counted_s = replica->lead->stride.steps ? replica->lead->stride.start_s : cluster->now_s;
    for (int32_t place = 0; place < replica->running_count; place++) {
        const Job *other = replica->running[place];
        double done = other->generated_tokens;
        double left = MAX(MAX(other->expected_output - done, done / 2), 1);
        double spent_s = done ? counted_s - cluster->outcome.first_token_s[other->request] : 0;
        double allowed_s = (done + left) * limit_s;
        double spare_s = allowed_s - spent_s - (done ? replica->prefill_s : 0) - left * before_s;
        double lost_s = own_s + MIN(left, job->expected_output) * (step_s - before_s);
        misses += in_time(self, spare_s, allowed_s) - in_time(self, spare_s - lost_s, allowed_s);
    }
    return misses;
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double own_s = own_prefill_s(cluster, job, replica);
    double ttft_s = expected_ttft_s(cluster, job, replica);
    double full = kv_demand(replica) + job->input_tokens / capacity_tokens(cluster, replica);
    return own_s + self->queue * (ttft_s - own_s) + self->stall * own_s * replica->requests +
           self->decode * job->expected_output * expected_tpot_s(job, replica) +
           self->memory * (full * full) * (full * full) +
           self->returns * own_s * awaited_share(cluster, self, replica) +
           self->slo * added_misses(cluster, self, job, replica, ttft_s, own_s);
}

const Rule router_learned = {
    STATE_WITH(PARAMETER(queue), PARAMETER(stall), PARAMETER(decode), PARAMETER(memory),
               PARAMETER(returns), PARAMETER(slo), PARAMETER(doubt)),
    .create = create,
    .cost = cost,
};
