/* Justitia (arXiv 2510.17015): sessions in the order in which they would finish if memory were
 * shared fairly. A call of p prompt and d output tokens costs p d + d^2 / 2 token-steps. A session
 * that outlives its predicted cost is predicted again, and queues anew for the rest.
 *
 * Ours: the cost is that of a whole session, from our own predictor. */
#include "cluster/routing.h"

typedef struct {
    double finish, unspent;
} Tag;

struct Self {
    const double *remaining_tokens;
    Tag *tags;
    Heap sharing; /* the finish tags that virtual time has yet to reach */
    double virtual_time, as_of_s, token_steps_per_s;
};

static void create(Cluster *cluster, Self *self) {
    self->remaining_tokens = request_column(cluster, "predicted_remaining");
    ALLOCATE(cluster, self->tags, cluster->trace.sessions);
    for (const Replica *each = cluster->replicas; each < cluster->replicas + cluster->replica_count;
         each++) {
        double tokens = capacity_tokens(cluster, each);
        self->token_steps_per_s += tokens / fmax(1e-9, decode_step_s(each, 1, tokens));
    }
}

static void advance(Self *self, double now_s) {
    double service = (now_s - self->as_of_s) * self->token_steps_per_s;
    self->as_of_s = now_s;
    while (self->sharing.count) {
        double needed = (self->sharing.entries[0].key - self->virtual_time) * self->sharing.count;
        if (needed > service) {
            self->virtual_time += service / self->sharing.count;
            return;
        }
        service -= needed;
        self->virtual_time = heap_pop(&self->sharing).key;
    }
}

static double token_steps(const Job *job, double call_output, double all_output) {
    return all_output * (job->input_tokens + call_output / 2);
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    Tag *tag = &self->tags[job->session->index];
    if (tag->unspent > 0) return;
    advance(self, cluster->now_s);
    tag->unspent = token_steps(job, job->expected_output, self->remaining_tokens[job->request]);
    tag->finish = fmax(self->virtual_time, tag->finish) + tag->unspent;
    heap_push(cluster->call, &self->sharing, (Entry){tag->finish, 0, NULL});
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    self->tags[job->session->index].unspent -=
        token_steps(job, job->generated_tokens, job->generated_tokens);
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return self->tags[job->session->index].finish;
}

const Rule queue_justitia = {STATE, .create = create, .on_arrival = on_arrival, .on_end = on_end,
                             .rank = rank};
