/* A replica's queue. Preempted jobs go first whatever the rule, the latest in front, as in vLLM.
 *
 * No choice looks at all who wait. A queue with no rank, or with a window, is a list in order of
 * arrival. Any other is a tournament, in which a rank is taken again only when it may have changed.
 * Where ranks follow the tenant, only its first job contends, and the rest stand behind that. */
#include "cluster/rule.h"

static bool uses_tournament(const Cluster *cluster) {
    return cluster->rules[QUEUE].rule->rank && !cluster->queue_window;
}

double job_rank(Cluster *cluster, Job *job) {
    const ActiveRule *queue = &cluster->rules[QUEUE];
    return queue->rule->rank ? queue->rule->rank(cluster, queue->self, job) : 0;
}

static void take_rank(void *context, Contender *contender) {
    Cluster *cluster = context;
    const ActiveRule *queue = &cluster->rules[QUEUE];
    Job *job = LIST_ITEM(contender, Job, contender);
    contender->rank = job_rank(cluster, job);
    contender->ranked_s = cluster->now_s;
    contender->drift =
        queue->rule->drift ? queue->rule->drift(cluster, queue->self, job) : (Drift){0, INFINITY};
}

static void contend(Cluster *cluster, Job *job) {
    RankFollows follows = cluster->rules[QUEUE].rule->rank_follows;
    tournament_add(cluster->call, &job->replica->ranked, &job->contender);
    if (follows == FOLLOWS_NOTHING) {
        take_rank(cluster, &job->contender);
        return;
    }
    list_append(follows == FOLLOWS_TENANT ? &job->tenant->contenders : &job->session->contenders,
                &job->link);
    tournament_expire(&job->replica->ranked, &job->contender);
}

static void withdraw(Cluster *cluster, Job *job) {
    tournament_remove(&job->replica->ranked, &job->contender);
    if (cluster->rules[QUEUE].rule->rank_follows != FOLLOWS_NOTHING) list_remove(&job->link);
}

/* Lets the first of `line`, one tenant's jobs on one replica, contend for all of them. */
static void send_first(Cluster *cluster, Heap line) {
    if (!line.count) {
        if (line.entries) call_free(cluster->call, line.entries);
        return;
    }
    Job *first = line.entries[0].item;
    first->tenant_line = line;
    contend(cluster, first);
}

static void join_tenant_line(Cluster *cluster, Job *job) {
    const ActiveRule *queue = &cluster->rules[QUEUE];
    Heap line = {0};
    Link *firsts = &job->tenant->contenders;
    for (Link *link = firsts->next; link != firsts; link = link->next) {
        Job *first = LIST_ITEM(link, Job, link);
        if (first->replica != job->replica) continue;
        line = first->tenant_line;
        withdraw(cluster, first);
        break;
    }
    double rank =
        queue->rule->rank_in_tenant ? queue->rule->rank_in_tenant(cluster, queue->self, job) : 0;
    heap_push(cluster->call, &line, (Entry){rank, job->contender.order, job});
    send_first(cluster, line);
}

void waiting_add(Cluster *cluster, Job *job) {
    Replica *replica = job->replica;
    job->queued_s = cluster->now_s;
    job->contender.order = ++cluster->sequence;
    replica->waiting_count++;
    if (!uses_tournament(cluster))
        list_append(&replica->waiting, &job->link);
    else if (cluster->rules[QUEUE].rule->rank_follows == FOLLOWS_TENANT)
        join_tenant_line(cluster, job);
    else
        contend(cluster, job);
    replica_wake(cluster, replica);
}

void waiting_add_preempted(Cluster *cluster, Job *job) {
    job->queued_s = cluster->now_s;
    job->replica->waiting_count++;
    list_append(job->replica->preempted.next, &job->link);
}

void waiting_rerank(Link *contenders) {
    for (Link *link = contenders->next; link != contenders; link = link->next) {
        Job *job = LIST_ITEM(link, Job, link);
        tournament_expire(&job->replica->ranked, &job->contender);
    }
}

static Job *lowest_in_window(Cluster *cluster, Replica *replica) {
    Job *head = first_job(&replica->waiting);
    double lowest = job_rank(cluster, head);
    Link *link = head->link.next;
    for (int32_t seen = 1; link != &replica->waiting && seen < cluster->queue_window; seen++) {
        Job *job = LIST_ITEM(link, Job, link);
        double rank = job_rank(cluster, job);
        if (rank < lowest) lowest = rank, head = job;
        link = link->next;
    }
    return head;
}

Job *waiting_head(Cluster *cluster, Replica *replica) {
    if (!replica->waiting_count) return NULL;
    if (!list_is_empty(&replica->preempted)) return first_job(&replica->preempted);
    if (!uses_tournament(cluster)) return lowest_in_window(cluster, replica);
    Contender *winner = tournament_winner(&replica->ranked, cluster->now_s, take_rank, cluster);
    return LIST_ITEM(winner, Job, contender);
}

void waiting_remove_head(Cluster *cluster, Job *head) {
    Replica *replica = head->replica;
    replica->waiting_count--;
    if (!uses_tournament(cluster) || !list_is_empty(&replica->preempted)) {
        list_remove(&head->link);
        return;
    }
    withdraw(cluster, head);
    if (cluster->rules[QUEUE].rule->rank_follows != FOLLOWS_TENANT) return;
    heap_pop(&head->tenant_line);
    send_first(cluster, head->tenant_line);
}
