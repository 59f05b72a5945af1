/* Reads and checks what agenttrace/experiment/cluster sends, and builds the cluster at time 0. */
#include <string.h>

#include "cluster/foresight.h"
#include "cluster/rule.h"
#include "cluster/sessions.h"

/* Dense numbers from 0; also gives how many there are. */
static const int32_t *read_labels(Cluster *cluster, const char *name, int32_t *count) {
    int32_t requests = cluster->prompts.count;
    const int32_t *labels = call_i32(cluster->call, name, requests, 0, requests - 1);
    for (int32_t i = 0; i < requests; i++) *count = MAX(*count, labels[i] + 1);
    return labels;
}

static void read_trace(Cluster *cluster) {
    Call *call = cluster->call;
    Trace *trace = &cluster->trace;
    int32_t count = cluster->prompts.count;
    trace->input_tokens = call_i32(call, "job_input_tokens", count, 0, MAX_REQUEST_TOKENS);
    trace->output_tokens = call_i32(call, "job_output_tokens", count, 1, MAX_REQUEST_TOKENS);
    trace->calls_tool = call_i32(call, "job_calls_tool", count, -1, 1);
    trace->model = call_i32(call, "job_model", count, NO_MODEL, cluster->replica_count - 1);
    trace->session = read_labels(cluster, "job_session", &trace->sessions);
    trace->thread = read_labels(cluster, "job_thread", &trace->threads);
    trace->tenant = read_labels(cluster, "job_tenant", &trace->tenants);
    trace->agent = read_labels(cluster, "job_agent", &trace->agents);
    trace->tool = read_labels(cluster, "job_tool", &trace->tools);
    trace->time_s = request_column(cluster, "job_time_s");
    if (call_has(call, "predicted_output"))
        trace->predicted_output = request_column(cluster, "predicted_output");

    ALLOCATE(cluster, cluster->threads, trace->threads);
    for (int32_t i = 0; i < trace->threads; i++)
        cluster->threads[i] = (Thread){.index = i, .last_request = -1};
    ALLOCATE(cluster, cluster->tenants, trace->tenants);
    for (int32_t i = 0; i < trace->tenants; i++) {
        cluster->tenants[i].index = i;
        list_init(&cluster->tenants[i].contenders);
    }
}

static double *unknown_times(Cluster *cluster, const char *name) {
    double *times_s = call_result_f64(cluster->call, name, cluster->prompts.count);
    for (int32_t i = 0; i < cluster->prompts.count; i++) times_s[i] = NAN;
    return times_s;
}

static int32_t *unknown_numbers(Cluster *cluster, const char *name) {
    int32_t *numbers = call_result_i32(cluster->call, name, cluster->prompts.count);
    return memset(numbers, -1, (size_t)cluster->prompts.count * sizeof *numbers);
}

static Outcome create_outcome(Cluster *cluster) {
    Call *call = cluster->call;
    int32_t requests = cluster->prompts.count;
    return (Outcome){
        .arrival_s = unknown_times(cluster, "arrival_s"),
        .admitted_s = unknown_times(cluster, "admitted_s"),
        .first_token_s = unknown_times(cluster, "first_token_s"),
        .transferred_s = unknown_times(cluster, "transferred_s"),
        .finish_s = unknown_times(cluster, "finish_s"),
        .idle_before_s = call_result_f64(call, "idle_before_s", requests),
        .fate = unknown_numbers(cluster, "fate"),
        .replica = unknown_numbers(cluster, "replica"),
        .decoder = unknown_numbers(cluster, "decoder"),
        .admission_rank = unknown_numbers(cluster, "admission_rank"),
        .hit_blocks = call_result_i32(call, "hit_blocks", requests),
        .preemptions = call_result_i32(call, "preemptions", requests),
        .level_hit_tokens = call_result_i64(call, "level_hit_tokens", 1 + cluster->tier_count),
        .busy_s = call_result_f64(call, "busy_s", cluster->replica_count),
        .recomputed_tokens = call_result_f64(call, "recomputed_tokens", 1),
        .loaded_bytes = call_result_f64(call, "loaded_bytes", 1),
        .stored_bytes = call_result_f64(call, "stored_bytes", 1),
        .prefetched_bytes = call_result_f64(call, "prefetched_bytes", 1),
        .transferred_bytes = call_result_f64(call, "transferred_bytes", 1),
    };
}

/* Belady's rule needs to know where and when requests will come, so a cluster has its own. */
static Cache *create_cache(Cluster *cluster, int64_t capacity_blocks) {
    const Policy *policy = policy_find(cluster->call, call_text(cluster->call, "policy"));
    if (policy == &policy_belady || policy == &policy_belady_bypass)
        return foresight_cache(cluster, capacity_blocks, policy->may_decline);
    Cache *cache = cache_create(cluster->call, &cluster->prompts, policy, capacity_blocks);
    cache_follow_requests(cache, cluster->has_finished);
    return cache;
}

static const double *read_at_least(Call *call, const char *name, int64_t count, double lowest) {
    const double *values = call_f64(call, name, count);
    for (int64_t i = 0; i < count; i++)
        if (!(values[i] >= lowest)) call_fail(call, "%s has a value below %g", name, lowest);
    return values;
}

static double read_term(Call *call, const char *name, int32_t count, int32_t replica) {
    double value = call_f64(call, name, count)[replica];
    if (!(value >= 0)) call_fail(call, "%s has a value below 0", name);
    return value;
}

static Cost read_cost(Call *call, int32_t count, int32_t replica) {
#define TERM(name) .name = read_term(call, "replica_" #name, count, replica)
    return (Cost){TERM(step_s),          TERM(token_s),      TERM(attention_s),
                  TERM(decode_s),        TERM(kv_read_s),    TERM(prompt_token_s),
                  TERM(expert_s),        TERM(expert_share), TERM(draft_tokens),
                  TERM(steps_per_token), TERM(launch_s),     TERM(prefix_token_s),
                  TERM(attention_slots), TERM(even_decodes), TERM(shared_token_s)};
#undef TERM
}

static void create_replicas(Cluster *cluster) {
    Call *call = cluster->call;
    int32_t count = cluster->replica_count;
    const int64_t *capacity = call_i64(call, "replica_blocks", count, 1, MAX_CAPACITY_BLOCKS);
    const int32_t *role = call_i32(call, "replica_role", count, ROLE_BOTH, ROLE_DECODE);
    const int32_t *model = call_i32(call, "replica_model", count, 0, count - 1);
    const int32_t *step_tokens = call_i32(call, "replica_step_tokens", count, 1, INT32_MAX);
    const int32_t *long_tokens = call_i32(call, "replica_long_prefill_tokens", count, 1, INT32_MAX);
    const int32_t *max_running = call_i32(call, "replica_max_running", count, 1, INT32_MAX);
    const int32_t *context_limit = call_i32(call, "replica_context_limit", count, 1, INT32_MAX);
    const int32_t *ranks = call_i32(call, "replica_ranks", count, 1, count);
    const int32_t *is_addressed = call_i32(call, "replica_is_addressed", count, 0, 1);
    const double *kv_bytes = read_at_least(call, "replica_kv_bytes_per_token", count, 1);
    const double *delay_s = read_at_least(call, "replica_network_delay_s", count, 0);
    const double *sleep_after_s = read_at_least(call, "replica_sleep_after_s", count, 0);
    const double *activation_s = read_at_least(call, "replica_activation_s", count, 0);
    const double *inbound_rate = read_at_least(call, "replica_transfer_bytes_per_s", count, 1);
    const double *inbound_s = read_at_least(call, "replica_transfer_latency_s", count, 0);

    ALLOCATE(cluster, cluster->replicas, count);
    ALLOCATE(cluster, cluster->everyone.replicas, count);
    cluster->everyone.count = count;
    for (int32_t i = 0, lead = 0; i < count; i++) {
        if (i == lead + ranks[lead]) lead = i;
        if (lead + ranks[lead] > count) call_fail(call, "an engine lacks some of its ranks");
        Replica *replica = cluster->everyone.replicas[i] = &cluster->replicas[i];
        *replica = (Replica){
            .index = i,
            .model = model[i],
            .role = (Role)role[i],
            .lead = &cluster->replicas[lead],
            .ranks = ranks[lead],
            .is_addressed = is_addressed[i],
            .step_tokens = step_tokens[i],
            .long_prefill_tokens = long_tokens[i],
            /* Every running request must get a token of each step. */
            .max_running = MIN(max_running[i], step_tokens[i]),
            .context_limit = context_limit[i],
            .cost = read_cost(call, count, i),
            .kv_bytes_per_token = kv_bytes[i],
            .network_delay_s = delay_s[i],
            .sleep_after_s = sleep_after_s[i],
            .activation_s = activation_s[i],
            .inbound = {inbound_rate[i], inbound_s[i], 0},
            .cache = create_cache(cluster, capacity[i]),
            .idle_since_s = -INFINITY,
        };
        list_init(&replica->threads);
        list_init(&replica->preempted);
        list_init(&replica->waiting);
        list_init(&replica->holds);
    }
}

static void find_longest_requests(Cluster *cluster) {
    int64_t *largest_decoder;
    ALLOCATE(cluster, largest_decoder, cluster->replica_count);
    Replica *end = cluster->replicas + cluster->replica_count;
    for (Replica *each = cluster->replicas; each < end; each++)
        if (each->role == ROLE_DECODE)
            largest_decoder[each->model] =
                MAX(largest_decoder[each->model], each->cache->capacity_blocks);
    for (Replica *each = cluster->replicas; each < end; each++)
        each->longest_request_blocks = each->role == ROLE_PREFILL ? largest_decoder[each->model]
                                                                  : each->cache->capacity_blocks;
}

/* Sizes and rates come as tiers x replicas. */
static void create_tiers(Cluster *cluster) {
    Call *call = cluster->call;
    int32_t tiers = cluster->tier_count, replicas = cluster->replica_count;
    const int32_t *is_shared = call_i32(call, "tier_is_shared", tiers, 0, 1);
    const double *latency_s = read_at_least(call, "tier_latency_s", tiers, 0);
    const int64_t *capacity =
        call_i64(call, "tier_blocks", tiers * replicas, 1, MAX_CAPACITY_BLOCKS);
    const int32_t *keeps_running = call_i32(call, "tier_keeps_running", tiers * replicas, 0, 1);
    const double *rate = read_at_least(call, "tier_bytes_per_s", tiers * replicas, 1);
    for (int32_t tier = 0; tier < tiers; tier++)
        for (int32_t i = 0; i < replicas; i++)
            cluster->replicas[i].tiers[tier] = (Tier){
                .cache = is_shared[tier] && i
                             ? cluster->replicas[0].tiers[tier].cache
                             : create_cache(cluster, capacity[tier * replicas + i]),
                .channel = {rate[tier * replicas + i], latency_s[tier], 0},
                .keeps_running = keeps_running[tier * replicas + i],
            };
}

/* A tier keeps the same checkpoints as the GPU above it. */
static void read_hybrid_layers(Cluster *cluster) {
    Call *call = cluster->call;
    int32_t count = cluster->replica_count;
    const double *recurrent = read_at_least(call, "replica_recurrent_tokens", count, 0);
    const double *window = read_at_least(call, "replica_window_tokens", count, 0);
    const double *ratio = read_at_least(call, "replica_window_ratio", count, 0);
    for (int32_t i = 0; i < count; i++) {
        if (!(recurrent[i] + window[i] * ratio[i] <= INT32_MAX))
            call_refuse(call, "one sequence's window or state is too large beside its KV");
        Replica *replica = &cluster->replicas[i];
        replica->cache->hybrid = (Hybrid){recurrent[i] / cluster->block_size,
                                          ceil(window[i] / cluster->block_size), ratio[i]};
        for (int32_t tier = 0; tier < cluster->tier_count; tier++)
            replica->tiers[tier].cache->hybrid = replica->cache->hybrid;
    }
}

Cluster *cluster_create(Call *call) {
    Cluster *cluster = call_alloc(call, 1, sizeof(Cluster));
    *cluster = (Cluster){
        .call = call,
        .prompts = prompts_read(call),
        .block_size = (int32_t)call_integer(call, "cluster_block_size", 1, MAX_REQUEST_TOKENS),
        .replica_count = call_length(call, "replica_blocks"),
        .tier_count = call_length(call, "tier_is_shared"),
        .decoders_in_lockstep = call_integer(call, "cluster_lockstep", 0, 1),
        .starts_as_recorded = call_integer(call, "session_starts_as_recorded", 0, 1),
        .grows_late = call_integer(call, "cluster_grows_late", 0, 1),
        .slo_ttft_s = call_number(call, "slo_ttft_s"),
        .slo_tpot_s = call_number(call, "slo_tpot_s"),
        .seed = (uint64_t)call_integer(call, "cluster_seed", 0, INT64_MAX),
    };
    if (!cluster->replica_count || cluster->replica_count > MAX_REPLICAS)
        call_fail(call, "a cluster has 1 to %d replicas", MAX_REPLICAS);
    if (cluster->tier_count > MAX_TIERS) call_fail(call, "there are over %d tiers", MAX_TIERS);
    list_init(&cluster->spare_jobs);
    ALLOCATE(cluster, cluster->unplanned.replicas, cluster->replica_count);
    ALLOCATE(cluster, cluster->entries.replicas, cluster->replica_count);
    ALLOCATE(cluster, cluster->decoders.replicas, cluster->replica_count);
    ALLOCATE(cluster, cluster->has_finished, cluster->prompts.count);
    read_trace(cluster);
    cluster->outcome = create_outcome(cluster);
    create_replicas(cluster);
    find_longest_requests(cluster);
    create_tiers(cluster);
    read_hybrid_layers(cluster);
    sessions_create(cluster);
    rules_create(cluster);
    /* For tests: the slow way to find a queue's head, which the quick one must agree with. */
    if (call_has(call, "ranks_everyone_afresh")) cluster->queue_window = INT32_MAX;
    return cluster;
}
