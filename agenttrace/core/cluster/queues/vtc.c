/* The virtual token counter (arXiv 2401.00588): the waiting tenant that has been served least. A
 * tenant that comes back is lifted to the lowest waiting counter, so idleness earns no credit. */
#include "cluster/rule.h"

typedef struct {
    Link among_waiting;
    int32_t waiting;
    double charged; /* for input, and by lifts; output is counted by the engine */
} Account;

struct Self {
    double input_weight, output_weight, uncached_only;
    Account *accounts;
    Link waiting;
    const Account *last_to_leave;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->accounts, cluster->trace.tenants);
    list_init(&self->waiting);
}

static double counter(const Cluster *cluster, const Self *self, const Account *account) {
    const Tenant *tenant = &cluster->tenants[account - self->accounts];
    return account->charged + self->output_weight * (double)tenant->generated_tokens;
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    Account *account = &self->accounts[job->tenant->index];
    if (account->waiting++) return;
    double lowest = INFINITY;
    for (Link *link = self->waiting.next; link != &self->waiting; link = link->next)
        lowest = fmin(lowest, counter(cluster, self, LIST_ITEM(link, Account, among_waiting)));
    if (lowest == INFINITY)
        lowest = self->last_to_leave ? counter(cluster, self, self->last_to_leave) : 0;
    account->charged += fmax(0, lowest - counter(cluster, self, account));
    list_append(&self->waiting, &account->among_waiting);
}

static void stop_waiting(Self *self, Account *account) {
    if (--account->waiting) return;
    list_remove(&account->among_waiting);
    self->last_to_leave = account;
}

static void on_admit(Cluster *cluster, Self *self, Job *job) {
    Account *account = &self->accounts[job->tenant->index];
    account->charged +=
        self->input_weight * (job->input_tokens - (self->uncached_only ? job->hit_tokens : 0));
    stop_waiting(self, account);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!job->was_admitted) stop_waiting(self, &self->accounts[job->tenant->index]);
}

static double rank(Cluster *cluster, Self *self, Job *job) {
    return counter(cluster, self, &self->accounts[job->tenant->index]);
}

const Rule queue_vtc = {
    STATE_WITH(PARAMETER(input_weight), PARAMETER(output_weight), PARAMETER(uncached_only)),
    .create = create,
    .on_arrival = on_arrival,
    .on_admit = on_admit,
    .on_end = on_end,
    .rank = rank,
    .reranks = true,
};
