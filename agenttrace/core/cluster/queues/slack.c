/* The plug-in's queue. Its twin is agenttrace_predictors/plugin/pacing.py.
 *
 * A stream's lead is how far it is ahead of its TPOT target. Prefills stall every stream, so they
 * run in bursts no longer than the least lead, with the least work first. A request is admitted
 * only when it is given tokens, so one that waits takes no memory.
 *
 * Without a tier, idle contexts are pinned for their "pin_s", and a cold request waits rather than
 * evict one. All of this gives way to a request that has waited for max_wait. */
#include "cluster/engine.h"
#include "cluster/pinning.h"
#include "cluster/turns.h"

/* A stream this far behind is given up. */
static const double LOST_S = 1;
/* The rank of a preempted or overdue request, less its wait. */
static const double URGENT = -1e9;

struct Self {
    double burst, backlog, late, max_wait, max_rest, pin_wait, aging;
    double pin_rate;     /* Python has turned it into pin_s */
    const double *pin_s; /* NULL where there is a tier */
    Keyed *sorted;
};

static void create(Cluster *cluster, Self *self) {
    cluster->queue_window = 128;
    int32_t most = 0;
    for (int32_t i = 0; i < cluster->replica_count; i++) {
        most = MAX(most, MIN(cluster->replicas[i].max_running, cluster->prompts.count));
        cluster->replicas[i].hides_holds = true;
    }
    ALLOCATE(cluster, self->sorted, most);
    if (!cluster->tier_count) self->pin_s = request_column(cluster, "pin_s");
}

static double waited_s(const Cluster *cluster, const Job *job) {
    return cluster->now_s - job->arrival_s;
}

static double work_s(const Job *job) {
    return compute_s(&job->replica->cost, job_tokens(job) - job->owed_tokens, job_tokens(job));
}

static double prefill_rank(const Cluster *cluster, const Self *self, const Job *job) {
    double wait_s = waited_s(cluster, job), own_s = work_s(job), target_s = cluster->slo_ttft_s;
    if (job->generated_tokens || wait_s >= self->max_wait * target_s) return URGENT - wait_s;
    return own_s - self->aging * wait_s + (wait_s + own_s > target_s) * self->late * target_s;
}

/* Those that run rank alike, so the latest to be admitted is the one preempted. */
static double rank(Cluster *cluster, Self *self, Job *job) {
    return job->lease.replica ? 0 : prefill_rank(cluster, self, job);
}

/* The least lead. The more prefill is owed, the more streams are left out of it. */
static double slack_s(const Cluster *cluster, Self *self, const Replica *replica, double owed_s) {
    double left_out = pow(owed_s / (self->backlog * cluster->slo_ttft_s), 2);
    if (!(left_out < replica->running_count)) return INFINITY;
    int32_t count = 0, most = (int32_t)left_out + 1;
    for (int32_t place = 0; place < replica->running_count; place++) {
        Job *job = replica->running[place];
        if (job->is_prefilling) continue;
        double lead_s = stream_lead_s(cluster, job);
        if (lead_s >= -LOST_S) count = keep_least(self->sorted, count, most, (Keyed){lead_s, job});
    }
    return count == most ? self->sorted[count - 1].key : INFINITY;
}

static double owed_s(const Replica *replica) {
    double total_s = 0;
    for (int32_t place = 0; place < replica->running_count; place++)
        total_s += replica->running[place]->is_prefilling ? work_s(replica->running[place]) : 0;
    for (Link *link = replica->waiting.next; link != &replica->waiting; link = link->next)
        total_s += work_s(LIST_ITEM(link, Job, link));
    return total_s;
}

static int32_t plan_chunks(Cluster *cluster, Self *self, Replica *replica, int32_t budget,
                           bool may_admit) {
    if (!replica->waiting_count && !replica->prefilling_count) return INT32_MAX;
    double left_s = slack_s(cluster, self, replica, owed_s(replica));
    double short_s = self->burst * cluster->slo_ttft_s - left_s;
    if (short_s > 0) left_s = 0;

    int32_t count = 0, next = 0, full_budget = budget;
    for (int32_t place = 0; place < replica->running_count; place++) {
        Job *job = replica->running[place];
        if (!job->is_prefilling) continue;
        job->chunk_tokens = 0;
        Keyed ranked = {prefill_rank(cluster, self, job), job};
        count = keep_least(self->sorted, count, INT32_MAX, ranked);
    }
    while (budget > 0) {
        may_admit &= replica->waiting_count && cluster->now_s >= replica->blocked_until_s;
        Keyed first = next < count ? self->sorted[next] : (Keyed){INFINITY, NULL};
        Job *head = may_admit ? waiting_head(cluster, replica) : NULL;
        if (head && prefill_rank(cluster, self, head) < first.key)
            first = (Keyed){prefill_rank(cluster, self, head), head};
        Job *job = first.job;
        bool is_urgent = first.key <= URGENT;
        if (!job || (left_s <= 0 && !is_urgent)) break;
        if (job != head)
            next++;
        else if (!job_admit(cluster, job))
            continue;
        double share = is_urgent ? 1 : fmin(1, left_s / work_s(job));
        left_s -= work_s(job);
        budget -=
            job_schedule_chunk(cluster, job, (int32_t)fmin(budget, ceil(share * job->owed_tokens)));
    }
    if (budget < full_budget) return 1;
    /* A step adds less than the TPOT target to any lead. */
    return short_s > 0 ? (int32_t)fmin(1 + short_s / cluster->slo_tpot_s, INT32_MAX) : INT32_MAX;
}

static int32_t plan_prefills(Cluster *cluster, Self *self, Replica *replica, int32_t budget,
                             bool may_admit) {
    int32_t turn = turns_plan(cluster, replica, self->max_rest * cluster->slo_ttft_s, self->sorted);
    int32_t chunks = plan_chunks(cluster, self, replica, budget, may_admit);
    return MIN(turn, chunks);
}

static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    if (self->pin_s) pin_what_is_left(cluster, self, job);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!self->pin_s || !was_served(cluster, job) || job->thread->in_flight) return;
    double pin_s = self->pin_s[job->request];
    if (pin_s > 0) hold_begin(cluster, QUEUE, job->replica, job->request, cluster->now_s + pin_s);
}

/* The pin that would end soonest goes first. */
static double hold_worth(Cluster *cluster, Self *self, Thread *thread) {
    return thread->in_flight ? INFINITY : thread->idle_since_s + self->pin_s[thread->last_request];
}

static bool hold_yields(Cluster *cluster, Self *self, Thread *thread, Job *waiting) {
    if (prefill_rank(cluster, self, waiting) <= URGENT) return true;
    return !thread->in_flight &&
           (waiting->thread->held_on == waiting->replica ||
            waited_s(cluster, waiting) >= self->pin_wait * cluster->slo_ttft_s);
}

const Rule queue_slack = {
    STATE_WITH(PARAMETER(burst), PARAMETER(backlog), PARAMETER(late), PARAMETER(max_wait),
               PARAMETER(max_rest), PARAMETER(pin_wait), PARAMETER(aging), PARAMETER(pin_rate)),
    .create = create,
    .on_dispatch = on_dispatch,
    .on_end = on_end,
    .rank = rank,
    .plan_prefills = plan_prefills,
    .hold_worth = hold_worth,
    .hold_yields = hold_yields,
};
