/* Caps the requests that one session has on the replicas at once. The rest wait their turn. */
#include "cluster/rule.h"

typedef struct {
    int32_t sent;
    Link held;
} Fan;

struct Self {
    double max_requests;
    Fan *fans;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->fans, cluster->trace.sessions);
    for (int32_t i = 0; i < cluster->trace.sessions; i++) list_init(&self->fans[i].held);
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Fan *fan = &self->fans[job->session->index];
    if (fan->sent < self->max_requests) {
        fan->sent++;
        return ADMIT;
    }
    list_append(&fan->held, &job->link);
    return HOLD;
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    Fan *fan = &self->fans[job->session->index];
    if (!was_served(cluster, job)) return;
    if (list_is_empty(&fan->held)) {
        fan->sent--;
        return;
    }
    Job *next = first_job(&fan->held);
    list_remove(&next->link);
    job_dispatch(cluster, next, next->replica);
}

const Rule admission_fan_out = {STATE_WITH(PARAMETER(max_requests)), .create = create,
                                .admit = admit, .on_end = on_end};
