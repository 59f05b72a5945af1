#include "cluster/turns.h"

enum { TURN_STEPS = 16 };
/* Streams rest only if the smaller batch gives this many times the tokens a second. */
static const double LEAST_GAIN = 1.03;

/* The plug-in learns these rates from its steps. Other ranks are taken to be like this one. */
static int32_t best_size(const Replica *replica, Batch all) {
    int32_t best = 0;
    double best_rate = 0;
    for (int32_t size = (int32_t)all.decodes; size > 0; size--) {
        double decodes = size * replica->ranks;
        Batch part = {decodes, decodes * all.context_tokens / all.decodes, all.longest_tokens, 0,
                      0};
        double rate = (best ? 1 : LEAST_GAIN) * size / batch_s(&replica->cost, part);
        if (rate > best_rate) best_rate = rate, best = size;
    }
    return best;
}

static bool is_overdue(const Cluster *cluster, const Job *job, double max_rest_s) {
    return cluster->now_s - job->resting_since_s >= max_rest_s;
}

static void choose(const Cluster *cluster, Replica *replica, double max_rest_s, Keyed *sorted) {
    Batch all = {0};
    int32_t overdue = 0;
    for (int32_t place = 0; place < replica->running_count; place++) {
        Job *job = replica->running[place];
        if (job->is_prefilling) continue;
        if (!job->is_resting) job->resting_since_s = cluster->now_s;
        job->is_resting = false;
        overdue += is_overdue(cluster, job, max_rest_s);
        all.decodes++;
        all.context_tokens += job_tokens(job);
        all.longest_tokens = MAX(all.longest_tokens, job_tokens(job));
    }
    int32_t size = best_size(replica, all);
    replica->turn_streams = MAX(size, overdue);
    replica->turn_steps = TURN_STEPS;
    int32_t count = 0, resting = (int32_t)all.decodes - replica->turn_streams;
    for (int32_t place = replica->running_count - 1; resting && place >= 0; place--) {
        Job *job = replica->running[place];
        if (job->is_prefilling || is_overdue(cluster, job, max_rest_s)) continue;
        count = keep_least(sorted, count, resting, (Keyed){-stream_lead_s(cluster, job), job});
    }
    for (int32_t i = 0; i < count; i++) sorted[i].job->is_resting = true;
}

int32_t turns_plan(const Cluster *cluster, Replica *replica, double max_rest_s, Keyed *sorted) {
    /* Without one of these terms, a larger batch is always better. */
    if (!replica->cost.attention_slots && !replica->cost.even_decodes) return INT32_MAX;
    int32_t streams = replica->running_count - replica->prefilling_count, resting = 0;
    for (int32_t place = 0; place < replica->running_count; place++)
        resting += replica->running[place]->is_resting;
    if (streams - resting != replica->turn_streams || (resting && !replica->turn_steps))
        choose(cluster, replica, max_rest_s, sorted);
    return streams > replica->turn_streams ? replica->turn_steps : INT32_MAX;
}
