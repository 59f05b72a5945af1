/* A token bucket for each tenant. A request is charged its uncached input when it is sent and its
 * output when it ends. While its tenant is in debt it waits, or is turned away. */
#include "cluster/routing.h"

typedef struct {
    double clear_s; /* when the bucket will be full again */
    Link held;
} Bucket;

struct Self {
    double tokens_per_s, burst_tokens, reject;
    Bucket *buckets;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->buckets, cluster->trace.tenants);
    for (int32_t i = 0; i < cluster->trace.tenants; i++) list_init(&self->buckets[i].held);
}

static double solvent_s(const Self *self, const Bucket *bucket) {
    return bucket->clear_s - self->burst_tokens / self->tokens_per_s;
}

static void charge(Cluster *cluster, Self *self, const Job *job, double tokens) {
    Bucket *bucket = &self->buckets[job->tenant->index];
    bucket->clear_s = fmax(bucket->clear_s, cluster->now_s) + tokens / self->tokens_per_s;
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Bucket *bucket = &self->buckets[job->tenant->index];
    bool is_first = list_is_empty(&bucket->held);
    if (is_first && solvent_s(self, bucket) <= cluster->now_s) return ADMIT;
    if (self->reject) return REJECT;
    if (is_first) set_timer(cluster, ADMISSION, solvent_s(self, bucket), bucket);
    list_append(&bucket->held, &job->link);
    return HOLD;
}

static void on_timer(Cluster *cluster, Self *self, void *item) {
    Bucket *bucket = item;
    while (!list_is_empty(&bucket->held) && solvent_s(self, bucket) <= cluster->now_s) {
        Job *job = first_job(&bucket->held);
        list_remove(&job->link);
        job_dispatch(cluster, job, job->replica);
    }
    if (!list_is_empty(&bucket->held))
        set_timer(cluster, ADMISSION, solvent_s(self, bucket), bucket);
}

/* A job that is stolen is dispatched again, but pays once. */
static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    if (!job->notes[ADMISSION][0]++)
        charge(cluster, self, job, job->input_tokens - job->hit_tokens);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (was_served(cluster, job)) charge(cluster, self, job, job->generated_tokens);
}

const Rule admission_tenant_budget = {
    STATE_WITH(PARAMETER(tokens_per_s), PARAMETER(burst_tokens), PARAMETER(reject)),
    .create = create,
    .admit = admit,
    .on_dispatch = on_dispatch,
    .on_end = on_end,
    .on_timer = on_timer,
};
