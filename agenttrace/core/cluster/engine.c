/* One replica's continuous batching, by vLLM's rules.
 *
 * A step gives each decoding job a token, then spends the rest of its budget on prefills in order
 * of admission. Admission needs room for the whole prompt. strides.c times the steps. */
#include <string.h>

#include "cache/checkpoints.h"
#include "cluster/engine.h"
#include "cluster/foresight.h"
#include "cluster/rule.h"

/* How often a queue that displaces looks again at a head that it could not place. */
static const double RECHECK_S = 0.5;

static void start_running(Cluster *cluster, Replica *replica, Job *job) {
    if (replica->running_count == replica->running_room) {
        replica->running_room = MAX(16, 2 * replica->running_room);
        replica->running =
            call_grow(cluster->call, replica->running, replica->running_room, sizeof(Job *));
    }
    replica->running[replica->running_count++] = job;
    replica->prefilling_count += job->is_prefilling;
}

/* Frees the job's memory. What it had computed stays cached until it is evicted. */
static Job *stop_running(Cluster *cluster, Replica *replica, int32_t place) {
    Job *job = replica->running[place];
    memmove(&replica->running[place], &replica->running[place + 1],
            (size_t)(--replica->running_count - place) * sizeof(Job *));
    replica->prefilling_count -= job->is_prefilling;
    if (job->is_prefilling)
        lease_publish(cluster, job, &job->lease, job->computed_tokens / cluster->block_size);
    else
        job->computed_tokens = job_tokens(job) - 1;
    job->is_resting = false;
    lease_close(cluster, job, &job->lease);
    replica->queued_blocks += blocks_for(cluster, job, job_tokens(job));
    cluster->outcome.preemptions[job->request]++;
    return job;
}

/* The highest rank; on ties, the latest admitted. */
static int32_t place_to_preempt(Cluster *cluster, Replica *replica) {
    int32_t worst = replica->running_count - 1;
    if (!cluster->rules[QUEUE].rule->rank) return worst;
    double highest = job_rank(cluster, replica->running[worst]);
    for (int32_t place = worst - 1; place >= 0; place--) {
        double rank = job_rank(cluster, replica->running[place]);
        if (rank > highest) highest = rank, worst = place;
    }
    return worst;
}

/* Gives a block to each decoding job that needs one. Returns whether any job was preempted. */
static bool grow(Cluster *cluster, Replica *replica) {
    bool has_preempted = false;
    for (int32_t place = 0; place < replica->running_count;) {
        Job *job = replica->running[place];
        if (spare_tokens(cluster, job) >= 0) {
            place++;
        } else if (cache_available_blocks(replica->cache) > 0) {
            cache_reserve(cache_at_now(cluster, replica->cache), 1);
            job->lease.blocks++;
        } else if (!holds_give_way(cluster, replica, NULL)) {
            int32_t victim = place_to_preempt(cluster, replica);
            waiting_add_preempted(cluster, stop_running(cluster, replica, victim));
            has_preempted = true;
            place -= victim < place;
        }
    }
    return has_preempted;
}

int32_t job_schedule_chunk(Cluster *cluster, Job *job, int32_t budget) {
    const Replica *replica = job->replica;
    if (replica->running_count + replica->loading_count + replica->waiting_count > 1)
        budget = MIN(budget, replica->long_prefill_tokens);
    const ActiveRule *queue = &cluster->rules[QUEUE];
    if (queue->rule->chunk_limit) {
        int32_t limit = queue->rule->chunk_limit(cluster, queue->self, job);
        budget = MIN(budget, limit);
    }
    job->chunk_tokens = MIN(budget, job_tokens(job) - job->computed_tokens);
    if (job->computed_tokens + job->chunk_tokens == job_tokens(job))
        lease_publish(cluster, job, &job->lease, job->prompt_blocks);
    return job->chunk_tokens;
}

static void record_admission(Cluster *cluster, Job *job, int32_t gpu_blocks, int32_t hit_blocks) {
    Outcome *outcome = &cluster->outcome;
    job->was_admitted = true;
    job->hit_tokens = tokens_in(cluster, job, hit_blocks);
    outcome->admitted_s[job->request] = cluster->now_s;
    outcome->replica[job->request] = job->replica->index;
    outcome->admission_rank[job->request] = cluster->admitted++;
    outcome->hit_blocks[job->request] = hit_blocks;
    outcome->level_hit_tokens[0] += tokens_in(cluster, job, gpu_blocks);
    if (cluster->foresight) foresight_update(cluster, job->request, true);
    NOTIFY_RULES(cluster, on_admit, job);
    waiting_rerank(&job->tenant->contenders);
}

/* Returns when the job's cached blocks will be on the GPU. */
static double begin_prefill(Cluster *cluster, Job *job, int32_t reply_blocks) {
    int32_t gpu_blocks = job->lease.reused_blocks;
    double ready_s = tiers_load(cluster, job);
    int32_t hit_blocks = job->lease.reused_blocks;
    /* The last token is always computed, for its logits, and so is the rest of its block. */
    int32_t usable_blocks = MIN(hit_blocks, (job_tokens(job) - 1) / cluster->block_size);
    int32_t reused = tokens_in(cluster, job, usable_blocks);
    if (reply_blocks) reused = (hit_blocks + reply_blocks) * cluster->block_size;
    if (job->was_admitted)
        *cluster->outcome.recomputed_tokens += MAX(0, job->computed_tokens - reused);
    else
        record_admission(cluster, job, gpu_blocks, hit_blocks);
    job->computed_tokens = reused;
    job->chunk_tokens = 0;
    job->is_prefilling = true;
    job_owe_prefill(job, job_tokens(job) - reused);
    return gpu_blocks ? MAX(ready_s, job->thread->prefetched_s) : ready_s;
}

/* Only what the decoder lacks is sent. */
static double begin_transfer(Cluster *cluster, Job *job) {
    Replica *replica = job->replica;
    tiers_load(cluster, job);
    int32_t tokens = job->input_tokens - tokens_in(cluster, job, job->lease.tip->end);
    double state_tokens =
        (double)checkpoint_blocks(replica->cache, job->prompt_blocks) * cluster->block_size;
    double bytes = (tokens + state_tokens) * replica->kv_bytes_per_token;
    *cluster->outcome.transferred_bytes += bytes;
    return channel_send(cluster, &replica->inbound, bytes, cluster->now_s);
}

void job_on_kv_ready(Cluster *cluster, Job *job) {
    Replica *prefiller = job->source.replica;
    if (prefiller) {
        lease_close(cluster, job, &job->source);
        replica_wake(cluster, prefiller);
        lease_publish(cluster, job, &job->lease, job->prompt_blocks);
        cluster->outcome.transferred_s[job->request] = job->decoding_since_s = cluster->now_s;
    }
    /* It joins the batch at the next step, which `chunk_tokens` below zero marks. */
    job->chunk_tokens = job->replica->lead->stride.steps ? -1 : 0;
    job->replica->loading_count--;
    start_running(cluster, job->replica, job);
    replica_wake(cluster, job->replica);
}

/* A job is safe until it has decoded for as long as bringing it back would take, and as long as
 * starting it did. Otherwise jobs with long contexts would do little but displace one another. */
static double displaceable_s(const Cluster *cluster, const Job *job) {
    if (job->is_prefilling) return INFINITY;
    double again_s = restore_s(cluster, job->replica, job_tokens(job));
    return job->decoding_since_s + fmax(again_s, job->decoding_since_s - job->leased_s);
}

/* Displaces one job of higher rank than `head`, if all such together could make room for it. */
static bool displace(Cluster *cluster, Replica *replica, Job *head, int64_t short_blocks) {
    double rank = job_rank(cluster, head), highest = rank;
    int32_t victim = -1;
    for (int32_t place = 0; place < replica->running_count; place++) {
        Job *job = replica->running[place];
        if (displaceable_s(cluster, job) >= cluster->now_s) continue;
        double other = job_rank(cluster, job);
        if (other <= rank) continue;
        short_blocks -= job->lease.blocks;
        if (other >= highest) highest = other, victim = place;
    }
    if (victim < 0 || short_blocks > 0) return false;
    waiting_add(cluster, stop_running(cluster, replica, victim));
    return true;
}

static bool waits_for_holds(const Cluster *cluster, const Replica *replica) {
    if (!cluster->rules[QUEUE].rule->holds_are_firm) return false;
    for (const Link *link = replica->holds.next; link != &replica->holds; link = link->next)
        if (LIST_ITEM(link, Thread, among_holds)->hold_end_event) return true;
    return false;
}

static bool make_room(Cluster *cluster, Replica *replica, Job *head) {
    for (;;) {
        int32_t active = replica->running_count + replica->loading_count;
        int64_t short_blocks =
            job_missing_blocks(cluster, head, replica) - cache_available_blocks(replica->cache);
        bool has_slot = active < replica->max_running;
        if (has_slot && short_blocks <= 0) return true;
        if (has_slot && holds_give_way(cluster, replica, head)) continue;
        if (!active && !waits_for_holds(cluster, replica) && holds_give_way(cluster, replica, NULL))
            continue;
        if (!cluster->rules[QUEUE].rule->displaces ||
            !displace(cluster, replica, head, short_blocks))
            return false;
    }
}

static double next_recheck_s(const Cluster *cluster, const Replica *replica) {
    if (!cluster->rules[QUEUE].rule->displaces) return INFINITY;
    double soonest_s = INFINITY;
    for (int32_t place = 0; place < replica->running_count; place++) {
        const Job *job = replica->running[place];
        soonest_s = MIN(soonest_s, job->is_prefilling ? 0 : displaceable_s(cluster, job));
    }
    return MAX(soonest_s, cluster->now_s + RECHECK_S);
}

bool job_admit(Cluster *cluster, Job *job) {
    Replica *replica = job->replica;
    if (!make_room(cluster, replica, job)) {
        replica->blocked_until_s = next_recheck_s(cluster, replica);
        return false;
    }
    waiting_remove_head(cluster, job);
    int32_t reply_blocks = lease_open(cluster, job);
    double ready_s = job->source.replica ? begin_transfer(cluster, job)
                                         : begin_prefill(cluster, job, reply_blocks);
    if (job->source.replica || ready_s > cluster->now_s) {
        replica->loading_count++;
        cluster_schedule(cluster, EVENT_KV_READY, ready_s, job);
        return false;
    }
    start_running(cluster, replica, job);
    return true;
}

/* Returns the most steps for which the plan holds. */
static int32_t plan_rank(Cluster *cluster, Replica *replica) {
    /* Nothing is admitted in a step that preempts, unless there would then be no step. */
    bool may_admit = !grow(cluster, replica) || !replica->running_count;
    int32_t budget = replica->step_tokens - (replica->running_count - replica->prefilling_count);
    const ActiveRule *queue = &cluster->rules[QUEUE];
    if (queue->rule->plan_prefills) {
        int32_t steps =
            queue->rule->plan_prefills(cluster, queue->self, replica, budget, may_admit);
        return may_admit ? steps : 1;
    }
    for (int32_t place = 0; replica->prefilling_count && place < replica->running_count; place++)
        if (replica->running[place]->is_prefilling)
            budget -= job_schedule_chunk(cluster, replica->running[place], budget);
    while (may_admit && budget > 0 && replica->waiting_count &&
           cluster->now_s >= replica->blocked_until_s) {
        Job *head = waiting_head(cluster, replica);
        if (job_admit(cluster, head)) budget -= job_schedule_chunk(cluster, head, budget);
    }
    return replica->waiting_count && cluster->now_s >= replica->blocked_until_s ? 1 : INT32_MAX;
}

void replica_plan(Cluster *cluster, Replica *lead) {
    int32_t running = 0, steps = INT32_MAX;
    for (Replica *rank = lead; rank < lead + lead->ranks; rank++) {
        int32_t own_steps = plan_rank(cluster, rank);
        steps = MIN(steps, own_steps);
        running += rank->running_count;
    }
    if (running) replica_begin_stride(cluster, lead, steps);
}

/* Returns the tokens that the job generated. */
static int32_t advance_prefill(Cluster *cluster, Job *job) {
    job->computed_tokens += job->chunk_tokens;
    job_owe_prefill(job, job_tokens(job) - job->computed_tokens);
    if (job->computed_tokens < job_tokens(job)) return 0;
    job->is_prefilling = false;
    job->replica->prefilling_count--;
    job->decoding_since_s = cluster->now_s;
    if (!job->generated_tokens) cluster->outcome.first_token_s[job->request] = cluster->now_s;
    return 1;
}

static void advance(Cluster *cluster, Replica *replica, int32_t steps, Link *leaving) {
    double took_s = cluster->now_s - replica->lead->stride.start_s;
    int32_t kept = 0, count = replica->running_count;
    int64_t all_generated = 0;
    bool follows_tenants = cluster->rules[QUEUE].rule->rank_follows == FOLLOWS_TENANT;
    bool hands_over = replica->role == ROLE_PREFILL;
    Job **running = replica->running;
    replica->turn_steps = MAX(0, replica->turn_steps - steps);
    for (int32_t place = 0; place < count; place++) {
        Job *job = running[place];
        if (job->chunk_tokens < 0) {
            job->chunk_tokens = 0;
        } else if (!job->is_resting) {
            int32_t generated = job->is_prefilling ? advance_prefill(cluster, job) : steps;
            job->generated_tokens += generated;
            all_generated += generated;
            if (follows_tenants) {
                job->tenant->generated_tokens += generated;
                waiting_rerank(&job->tenant->contenders);
            }
            job->service_s += took_s;
        }
        if (job->generated_tokens == job->output_tokens || (hands_over && job->generated_tokens))
            list_append(leaving, &job->link);
        else
            running[kept++] = job;
    }
    replica->running_count = kept;
    replica->context_tokens += all_generated;
}

void replica_end_stride(Cluster *cluster, Replica *lead) {
    int32_t steps = lead->stride.steps;
    lead->stride.steps = 0;

    /* Rules hear of an end only once the batch is in order again. */
    Link leaving;
    list_init(&leaving);
    for (Replica *rank = lead; rank < lead + lead->ranks; rank++)
        advance(cluster, rank, steps, &leaving);
    while (!list_is_empty(&leaving)) {
        Job *job = first_job(&leaving);
        list_remove(&job->link);
        job->replica->blocked_until_s = 0;
        if (job->generated_tokens == job->output_tokens)
            job_finish(cluster, job);
        else
            job_hand_over(cluster, job);
    }
}
