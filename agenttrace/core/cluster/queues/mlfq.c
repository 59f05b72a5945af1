/* FastServe's skip-join multi-level feedback queue (arXiv 2305.05920). Quanta double from one
 * decode step. A job joins the first level whose quantum covers its prefill, drops a level for
 * each quantum that it uses up, and goes back to the top when it has starved.
 *
 * The number of levels and the first quantum are ours. */
#include "cluster/rule.h"

struct Self {
    double levels, starve_s;
};

typedef struct {
    double level, quantum_s, charged_s;
} Standing;

static void move_down(Standing *standing) {
    standing->level++;
    standing->quantum_s *= 2;
}

static Standing top_level(const Job *job) {
    return (Standing){0, batch_s(&job->replica->cost, (Batch){.decodes = 1}), job->service_s};
}

static void on_dispatch(Cluster *cluster, Self *self, Job *job) {
    Standing standing = top_level(job);
    while (standing.level < self->levels - 1 && standing.quantum_s < job->owed_s)
        move_down(&standing);
    *(Standing *)job->notes[QUEUE] = standing;
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    Standing *standing = (Standing *)job->notes[QUEUE];
    if (!job->lease.replica && cluster->now_s >= job->queued_s + self->starve_s)
        *standing = top_level(job);
    while (standing->level < self->levels - 1 &&
           job->service_s - standing->charged_s >= standing->quantum_s) {
        standing->charged_s += standing->quantum_s;
        move_down(standing);
    }
    return standing->level;
}

static Drift drift(Cluster *cluster, Self *self, Job *job) {
    return steady_until(cluster, job->queued_s + self->starve_s);
}

const Rule queue_mlfq = {
    STATE_WITH(PARAMETER(levels), PARAMETER(starve_s)),
    .on_dispatch = on_dispatch,
    .rank = rank,
    .drift = drift,
    .displaces = true,
};
