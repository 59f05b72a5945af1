/* Autellix (arXiv 2502.13965): the program that has had the least service, in doubling bins. A call
 * inherits its program's total (PLAS) or its critical path (ATLAS). A call whose program has waited
 * too long for what it got goes to the top, and counts only its own service from then on.
 *
 * The default bins and the ratio at which a call starves are ours. */
#include "cluster/rule.h"

typedef struct {
    double attained_s, served_s, waited_s;
} Record;

typedef struct {
    double inherited_s, forgiven_s;
} Standing;

struct Self {
    double critical_path, first_bin_s, bins, starve_ratio;
    Record *records;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->records, cluster->trace.sessions);
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    ((Standing *)job->notes[QUEUE])->inherited_s = self->records[job->session->index].attained_s;
}

static double waited_s(const Cluster *cluster, const Job *job) {
    return fmax(0, cluster->now_s - job->arrival_s - job->service_s);
}

/* When the waits of a waiting job's program reach the ratio to its service. */
static double starved_s(const Self *self, const Job *job) {
    const Record *record = &self->records[job->session->index];
    double allowed_s = self->starve_ratio * (record->served_s + job->service_s) - record->waited_s;
    return allowed_s > 0 ? job->arrival_s + job->service_s + allowed_s : 0;
}

static Drift drift(Cluster *cluster, Self *self, Job *job) {
    return steady_until(cluster, starved_s(self, job));
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    Standing *standing = (Standing *)job->notes[QUEUE];
    double attained_s = standing->inherited_s + job->service_s;
    if (!job->lease.replica && cluster->now_s >= starved_s(self, job))
        standing->forgiven_s = attained_s;
    int bin;
    frexp((attained_s - standing->forgiven_s) / self->first_bin_s, &bin);
    return MAX(0, MIN(bin, self->bins - 1));
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    Record *record = &self->records[job->session->index];
    double path_s = ((Standing *)job->notes[QUEUE])->inherited_s + job->service_s;
    record->served_s += job->service_s;
    record->waited_s += waited_s(cluster, job);
    record->attained_s = self->critical_path ? MAX(record->attained_s, path_s) : record->served_s;
}

const Rule queue_least_attained = {
    STATE_WITH(PARAMETER(critical_path), PARAMETER(first_bin_s), PARAMETER(bins),
               PARAMETER(starve_ratio)),
    .create = create,
    .on_arrival = on_arrival,
    .on_end = on_end,
    .rank = rank,
    .rank_follows = FOLLOWS_SESSION,
    .drift = drift,
    .displaces = true,
};
