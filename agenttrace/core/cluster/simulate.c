/* The event loop. */
#include "cluster/engine.h"
#include "cluster/foresight.h"
#include "cluster/rule.h"
#include "cluster/sessions.h"

/* An event's order is its kind above a serial number, or for an arrival above its request. */
enum { KIND_SHIFT = 56 };

static void add_event(Cluster *cluster, double at_s, uint64_t order, void *item) {
    if (!(at_s * 1e6 < (double)MAX_TIME_US))
        call_refuse(cluster->call,
                    "the simulated clock ran past %g seconds: check the costs, speeds and rates",
                    MAX_TIME_US / 1e6);
    Heap *heap = order >> KIND_SHIFT == EVENT_STRIDE_END ? &cluster->stride_ends : &cluster->agenda;
    heap_push(cluster->call, heap, (Entry){MAX(at_s, cluster->now_s), order, item});
}

uint64_t cluster_schedule(Cluster *cluster, EventKind kind, double at_s, void *item) {
    uint64_t order = (uint64_t)kind << KIND_SHIFT | ++cluster->sequence;
    add_event(cluster, at_s, order, item);
    return order;
}

void cluster_schedule_arrival(Cluster *cluster, int32_t request, double at_s) {
    cluster->outcome.arrival_s[request] = MAX(at_s, cluster->now_s);
    add_event(cluster, at_s, (uint64_t)EVENT_ARRIVAL << KIND_SHIFT | (uint64_t)request, NULL);
    if (cluster->foresight) foresight_update(cluster, request, false);
}

/* Ticks keep to their grid, but stop while the cluster is empty, so that a quiet month is free. */
void cluster_start_ticks(Cluster *cluster) {
    for (ActiveRule *each = cluster->rules; each < cluster->rules + RULE_KINDS; each++) {
        if (!(each->tick_s > 0) || each->tick_is_due) continue;
        double next_s = (floor(cluster->now_s / each->tick_s) + 1) * each->tick_s;
        if (next_s <= cluster->now_s) next_s += each->tick_s;
        each->tick_is_due = true;
        cluster_schedule(cluster, EVENT_TICK, next_s, each);
    }
}

static void ask_for_batch(Cluster *cluster, Replica *replica) {
    if (replica->needs_batch) return;
    replica->needs_batch = true;
    cluster->unplanned.replicas[cluster->unplanned.count++] = replica;
}

void replica_wake(Cluster *cluster, Replica *replica) {
    replica->blocked_until_s = 0;
    if (replica->lead->stride.steps)
        replica_cut_stride(cluster, replica->lead);
    else
        ask_for_batch(cluster, replica->lead);
}

static void handle(Cluster *cluster, Entry event) {
    int kind = (int)(event.order >> KIND_SHIFT);
    switch (kind) {
    case EVENT_STRIDE_END:
        if (((Replica *)event.item)->stride.end_event != event.order) break;
        replica_end_stride(cluster, event.item);
        ask_for_batch(cluster, event.item);
        break;
    case EVENT_KV_READY:
        job_on_kv_ready(cluster, event.item);
        break;
    case EVENT_HOLD_END:
        if (((Thread *)event.item)->hold_end_event == event.order) hold_end(cluster, event.item);
        break;
    case EVENT_SESSION_START:
        session_start(cluster, event.item);
        break;
    case EVENT_ARRIVAL:
        job_arrive(cluster, (int32_t)(event.order & INT32_MAX));
        break;
    case EVENT_ENQUEUE:
        waiting_add(cluster, event.item);
        break;
    case EVENT_TICK: {
        ActiveRule *ticking = event.item;
        ticking->tick_is_due = false;
        ticking->rule->on_tick(cluster, ticking->self);
        if (cluster->in_flight) cluster_start_ticks(cluster);
        break;
    }
    default: {
        ActiveRule *owner = &cluster->rules[kind - EVENT_TIMER];
        owner->rule->on_timer(cluster, owner->self, event.item);
    }
    }
}

/* In order of index, so that the order of admission does not hang on who was woken first. */
static Replica *take_unplanned(Pool *unplanned) {
    Replica **first = unplanned->replicas;
    for (int32_t i = 1; i < unplanned->count; i++)
        if (unplanned->replicas[i] < *first) first = &unplanned->replicas[i];
    Replica *taken = *first;
    *first = unplanned->replicas[--unplanned->count];
    return taken;
}

static Heap *with_next_event(Cluster *cluster) {
    Heap *ends = &cluster->stride_ends, *others = &cluster->agenda;
    if (!ends->count || !others->count) return ends->count ? ends : others;
    return entry_precedes(ends->entries, others->entries) ? ends : others;
}

void routine_simulate(Call *call) {
    Cluster *cluster = cluster_create(call);
    for (int64_t turn = 1; cluster->ended < cluster->prompts.count && !cluster->is_over; turn++) {
        Heap *agenda = with_next_event(cluster);
        if (turn % (16 * POLL_INTERVAL) == 0) call_poll(call);
        bool moment_is_over = !agenda->count || agenda->entries[0].key > cluster->now_s;
        if (moment_is_over && cluster->unplanned.count) {
            Replica *replica = take_unplanned(&cluster->unplanned);
            replica_plan(cluster, replica);
            replica->needs_batch = false;
            continue;
        }
        if (!agenda->count)
            call_fail(call, "the simulation stalled with %d requests in flight",
                      cluster->in_flight);
        Entry event = heap_pop(agenda);
        cluster->now_s = event.key;
        handle(cluster, event);
    }
}
