/* A replica's queue. Preempted jobs go first whatever the rule, the latest in front, as in vLLM. */
#include "cluster/rule.h"

static bool uses_heap(const Cluster *cluster) {
    const Rule *queue = cluster->rules[QUEUE].rule;
    return queue->rank && !queue->reranks;
}

double job_rank(Cluster *cluster, Job *job) {
    const ActiveRule *queue = &cluster->rules[QUEUE];
    return queue->rule->rank ? queue->rule->rank(cluster, queue->self, job) : 0;
}

void waiting_add(Cluster *cluster, Job *job) {
    Replica *replica = job->replica;
    job->queued_s = cluster->now_s;
    replica->waiting_count++;
    if (uses_heap(cluster))
        heap_push(cluster->call, &replica->ranked,
                  (Entry){job_rank(cluster, job), ++cluster->sequence, job});
    else
        list_append(&replica->waiting, &job->link);
    replica_wake(cluster, replica);
}

void waiting_add_preempted(Cluster *cluster, Job *job) {
    job->queued_s = cluster->now_s;
    job->replica->waiting_count++;
    list_append(job->replica->preempted.next, &job->link);
}

Job *waiting_head(Cluster *cluster, Replica *replica) {
    if (!replica->waiting_count) return NULL;
    if (!list_is_empty(&replica->preempted)) return first_job(&replica->preempted);
    if (uses_heap(cluster)) return replica->ranked.entries[0].item;
    Job *head = first_job(&replica->waiting);
    if (!cluster->rules[QUEUE].rule->rank) return head;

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

void waiting_remove_head(Cluster *cluster, Job *head) {
    Replica *replica = head->replica;
    replica->waiting_count--;
    if (uses_heap(cluster) && list_is_empty(&replica->preempted))
        heap_pop(&replica->ranked);
    else
        list_remove(&head->link);
}
