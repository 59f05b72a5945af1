/* The virtual token counter (arXiv 2401.00588): the waiting tenant that has been served least. A
 * tenant that comes back is lifted to the lowest waiting counter, so idleness earns no credit.
 *
 * Ours: a tenant has one counter across all replicas. */
#include "cluster/rule.h"

typedef struct {
    int32_t waiting;
    bool is_in_heap;
    double charged; /* for input, and by lifts; output is counted by the engine */
} Account;

struct Self {
    double input_weight, output_weight, uncached_only;
    Account *accounts;
    Heap by_counter; /* every waiting account, under a counter that it once had */
    const Account *last_to_leave;
};

static void create(Cluster *cluster, Self *self) {
    ALLOCATE(cluster, self->accounts, cluster->trace.tenants);
}

static double counter(const Cluster *cluster, const Self *self, const Account *account) {
    const Tenant *tenant = &cluster->tenants[account - self->accounts];
    return account->charged + self->output_weight * (double)tenant->generated_tokens;
}

/* Counters only grow, so the heap's first is the lowest once it is up to date. */
static double lowest_counter(Cluster *cluster, Self *self) {
    while (self->by_counter.count) {
        Account *account = self->by_counter.entries[0].item;
        double now = counter(cluster, self, account);
        if (account->waiting && now == self->by_counter.entries[0].key) return now;
        heap_pop(&self->by_counter);
        account->is_in_heap = account->waiting;
        if (account->waiting) heap_push(cluster->call, &self->by_counter, (Entry){now, 0, account});
    }
    return self->last_to_leave ? counter(cluster, self, self->last_to_leave) : 0;
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    Account *account = &self->accounts[job->tenant->index];
    if (!account->waiting)
        account->charged +=
            fmax(0, lowest_counter(cluster, self) - counter(cluster, self, account));
    account->waiting++;
    if (account->is_in_heap) return;
    account->is_in_heap = true;
    heap_push(cluster->call, &self->by_counter,
              (Entry){counter(cluster, self, account), 0, account});
}

static void stop_waiting(Self *self, Account *account) {
    if (!--account->waiting) self->last_to_leave = account;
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
    .rank_follows = FOLLOWS_TENANT,
};
