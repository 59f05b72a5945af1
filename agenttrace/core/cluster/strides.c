/* When an engine's steps end. Those that only decode are taken as one stride in closed form, up to
 * the first that ends a job or needs a block, so memory is exact at every moment. An arrival cuts
 * the stride short at the end of the step under way. */
#include "cluster/cluster.h"
#include "cluster/engine.h"

static double stride_end_s(const Stride *stride, double steps) {
    return stride->start_s + steps * (stride->first_s + stride->growth_s * (steps - 1) / 2);
}

/* The fewest steps of the stride that reach `at_s`, or all of them. */
static int32_t steps_until(const Stride *stride, double at_s) {
    int32_t low = 1, high = stride->steps;
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if (stride_end_s(stride, middle) >= at_s)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void schedule_stride_end(Cluster *cluster, Replica *replica) {
    Stride *stride = &replica->stride;
    stride->end_event =
        cluster_schedule(cluster, EVENT_STRIDE_END, stride_end_s(stride, stride->steps), replica);
}

/* Decoders that share a barrier all take as long over a step as the slowest of them. */
static double slowest_decoder_s(const Cluster *cluster) {
    double slowest_s = 0;
    for (const Replica *each = cluster->replicas; each < cluster->replicas + cluster->replica_count;
         each++)
        if (each->role == ROLE_DECODE && each->stride.steps)
            slowest_s = MAX(slowest_s, each->stride.own_first_s);
    return slowest_s;
}

/* Also cuts `steps` to the most for which the batch stays as it is. */
static Batch batch_of(const Cluster *cluster, const Replica *replica, int64_t *steps) {
    Batch batch = {0};
    int64_t credit_blocks = cluster->grows_late && replica->running_count
                                ? cache_available_blocks(replica->cache) / replica->running_count
                                : 0;
    int64_t decodes = 0, context_tokens = 0, longest_tokens = 0;
    int64_t least_left = *steps, least_spare = INT32_MAX;
    for (int32_t place = 0; place < replica->running_count; place++) {
        const Job *job = replica->running[place];
        if (job->is_resting) continue;
        if (job->is_prefilling) {
            if (!job->chunk_tokens) continue;
            batch.prefill_tokens += job->chunk_tokens;
            batch.prefill_s += chunk_s(&replica->cost, job->computed_tokens,
                                       job->computed_tokens + job->chunk_tokens);
            least_left = 1;
            continue;
        }
        decodes++;
        context_tokens += job_tokens(job);
        longest_tokens = MAX(longest_tokens, job_tokens(job));
        least_left = MIN(least_left, job->output_tokens - job->generated_tokens);
        least_spare = MIN(least_spare, spare_tokens(cluster, job));
    }
    *steps = MIN(least_left, least_spare + MIN(credit_blocks, INT32_MAX) * cluster->block_size + 1);
    batch.decodes = (double)decodes;
    batch.context_tokens = (double)context_tokens;
    batch.longest_tokens = (double)longest_tokens;
    return batch;
}

/* Each rank attends to its own requests, and then all share the experts' work. So a step takes as
 * long as its slowest rank does. The costs are for contexts that are spread evenly over the ranks.
 */
static Batch slowest_batch(const Cluster *cluster, Replica *lead, int64_t *steps) {
    if (lead->ranks == 1) return batch_of(cluster, lead, steps);
    Batch all = {0}, slowest = {0};
    for (Replica *rank = lead; rank < lead + lead->ranks; rank++) {
        rank->batch = batch_of(cluster, rank, steps);
        all.decodes += rank->batch.decodes;
        all.prefill_tokens += rank->batch.prefill_tokens;
    }
    double longest_s = -1;
    for (const Replica *rank = lead; rank < lead + lead->ranks; rank++) {
        Batch own = rank->batch;
        own.prefill_s += lead->cost.shared_token_s * (all.prefill_tokens - own.prefill_tokens);
        own.prefill_tokens = all.prefill_tokens;
        own.decodes = all.decodes;
        own.context_tokens *= lead->ranks;
        double own_s = batch_s(&lead->cost, own);
        if (own_s > longest_s) longest_s = own_s, slowest = own;
    }
    return slowest;
}

void replica_begin_stride(Cluster *cluster, Replica *replica, int64_t steps) {
    const Cost *cost = &replica->cost;
    Batch batch = slowest_batch(cluster, replica, &steps);
    double first_s = batch_s(cost, batch), start_s = cluster->now_s, recheck_s = INFINITY;
    for (const Replica *rank = replica; rank < replica + replica->ranks; rank++) {
        start_s = MAX(start_s, rank->awake_s);
        if (rank->waiting_count && rank->blocked_until_s > cluster->now_s)
            recheck_s = MIN(recheck_s, rank->blocked_until_s);
    }
    Growth growth = step_growth(cost, batch);
    bool in_lockstep = cluster->decoders_in_lockstep && replica->role == ROLE_DECODE;
    double peers_s = in_lockstep ? slowest_decoder_s(cluster) : 0;
    Stride *stride = &replica->stride;
    *stride = (Stride){
        .steps = (int32_t)MIN((double)steps, growth.steps),
        .start_s = start_s,
        .first_s = MAX(first_s, peers_s),
        .own_first_s = first_s,
        .growth_s = growth.each_s,
    };
    if (recheck_s < INFINITY) stride->steps = steps_until(stride, recheck_s);
    schedule_stride_end(cluster, replica);
}

void replica_cut_stride(Cluster *cluster, Replica *replica) {
    int32_t steps = steps_until(&replica->stride, cluster->now_s);
    if (steps == replica->stride.steps) return;
    replica->stride.steps = steps;
    schedule_stride_end(cluster, replica);
}
