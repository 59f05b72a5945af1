/* BR-H (arXiv 2605.06113), for decoders that share a step barrier. Each one's KV is projected over
 * the next steps, less the requests predicted to end. Adding a prompt is worth its length while it
 * fits under the fullest decoder, and is penalized for what sticks out.
 *
 * Ours: it places one request at a time, and looks at 17 points of the horizon. */
#include "cluster/routing.h"

enum { POINTS = 17 };

struct Self {
    double horizon_steps, penalty, discount;
    double (*load)[POINTS];
    double highest[POINTS], step[POINTS], weight[POINTS];
};

/* The horizon is sampled at up to POINTS steps, closer together where the discount leaves more
 * weight. Each stands for the steps up to the next. */
static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->load, cluster->replica_count);
    double step = 0, last = fmin(self->horizon_steps, 1e4);
    for (int point = 0; point < POINTS; point++) {
        self->step[point] = step;
        double share = (point + 1.0) / POINTS, next = fmax(point + 1, (last + 1) * share * share);
        for (; step < next && step <= last; step++)
            self->weight[point] += pow(self->discount, step);
    }
}

static void project(Self *self, const Replica *decoder) {
    for (int point = 0; point < POINTS; point++) {
        double step = self->step[point];
        double tokens = (double)decoder->context_tokens + step * decoder->requests;
        for (int32_t place = 0; place < decoder->running_count; place++) {
            const Job *job = decoder->running[place];
            /* A reply that has outrun its prediction is taken to go on. */
            double left = job->expected_output - job->generated_tokens;
            if (left > 0 && left <= step) tokens -= job_tokens(job) + step;
        }
        self->load[decoder->index][point] = tokens;
        self->highest[point] = MAX(self->highest[point], tokens);
    }
}

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    double score = 0, tokens = job->input_tokens;
    for (int point = 0; point < POINTS; point++) {
        double margin = self->highest[point] - self->load[replica->index][point];
        score += self->weight[point] * (tokens - self->penalty * fmax(0, tokens - margin));
    }
    return -score;
}

static Replica *route_decode(Cluster *cluster, Self *self, Job *job, Pool decoders) {
    for (int point = 0; point < POINTS; point++) self->highest[point] = 0;
    for (int32_t i = 0; i < decoders.count; i++) project(self, decoders.replicas[i]);
    return cheapest(cluster, self, job, decoders, cost);
}

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    return soonest(cluster, job, pool);
}

const Rule router_br_h = {
    STATE_WITH(PARAMETER(horizon_steps), PARAMETER(penalty), PARAMETER(discount)),
    .create = create,
    .route = route,
    .route_decode = route_decode,
};
