/* The rule of agenttrace-gateway: a proxy that sees only what it sends and what comes back.
 *
 * It cannot pin blocks in a stock engine, so it protects them by what it lets in. It mirrors each
 * replica's LRU order, a context at a time. A request whose context is still there goes at once.
 * Any other waits its turn until some replica can take it without evicting a pinned context, or
 * until max_hold_s is up. It chooses the replica itself, whatever the router said.
 *
 * predictors/agenttrace_predictors/gateway/rule.py is the same rule; a test holds them together. */
#include "cluster/returns.h"
#include "cluster/routing.h"

typedef struct Mirror Mirror;

/* Idle contexts, the least recently used first. */
typedef struct {
    Link contexts;
    int64_t tokens;
} Idle;

typedef struct {
    Link link;
    Idle *among; /* NULL while it runs, and once it is evicted */
    Mirror *home;
    int64_t tokens; /* what is left of it */
    int32_t running;
    double pinned_until_s;
} Context;

/* LRU reaches the `loose` contexts before any pinned one. `guarded` starts at the oldest pin. */
struct Mirror {
    Replica *replica;
    int64_t capacity_tokens, running_tokens;
    Idle loose, guarded;
};

struct Self {
    double pin_s, min_rate, long_tokens, memory_share, max_hold_s, small_tokens, use_models;
    Returns returns;
    Context *contexts;
    Mirror *mirrors;
    Link held;
    double timer_s;
};

static void create(Cluster *cluster, Self *self) {
    if (self->use_models && call_has(cluster->call, "still_away"))
        self->returns = returns_read(cluster);
    ALLOCATE(cluster, self->contexts, cluster->trace.threads);
    ALLOCATE(cluster, self->mirrors, cluster->replica_count);
    for (int32_t i = 0; i < cluster->replica_count; i++) {
        Mirror *mirror = &self->mirrors[i];
        mirror->replica = &cluster->replicas[i];
        mirror->capacity_tokens =
            (int64_t)(self->memory_share * capacity_tokens(cluster, mirror->replica));
        list_init(&mirror->loose.contexts);
        list_init(&mirror->guarded.contexts);
    }
    list_init(&self->held);
}

static Context *oldest(const Idle *idle) {
    return list_is_empty(&idle->contexts) ? NULL : LIST_ITEM(idle->contexts.next, Context, link);
}

static void leave(Context *context) {
    if (!context->among) return;
    list_remove(&context->link);
    context->among->tokens -= context->tokens;
    context->among = NULL;
}

static void join(Context *context, Idle *idle) {
    list_append(&idle->contexts, &context->link);
    idle->tokens += context->tokens;
    context->among = idle;
}

static int64_t room(const Cluster *cluster, Mirror *mirror) {
    for (Context *context;
         (context = oldest(&mirror->guarded)) && context->pinned_until_s <= cluster->now_s;) {
        leave(context);
        join(context, &mirror->loose);
    }
    return mirror->capacity_tokens - mirror->running_tokens - mirror->guarded.tokens;
}

/* A prompt larger than the memory waits for all of it. */
static bool has_room(const Cluster *cluster, Mirror *mirror, const Job *job) {
    return room(cluster, mirror) >= MIN(job->input_tokens, mirror->capacity_tokens);
}

static bool can_take(const Cluster *cluster, const Mirror *mirror, const Job *job) {
    return mirror && mirror->replica->role != ROLE_DECODE &&
           replica_can_serve(cluster, mirror->replica, job);
}

/* Its own replica if that has room, since part of the context may be left; else the roomiest. */
static Mirror *choose(Cluster *cluster, Self *self, const Job *job) {
    Mirror *home = self->contexts[job->thread->index].home, *best = NULL;
    if (can_take(cluster, home, job) && has_room(cluster, home, job)) return home;
    for (Mirror *each = self->mirrors; each < self->mirrors + cluster->replica_count; each++)
        if (can_take(cluster, each, job) && (!best || room(cluster, each) > room(cluster, best)))
            best = each;
    return best;
}

static void evict(Mirror *mirror) {
    int64_t excess = mirror->running_tokens + mirror->loose.tokens + mirror->guarded.tokens -
                     mirror->capacity_tokens;
    for (Context *context;
         excess > 0 && ((context = oldest(&mirror->loose)) || (context = oldest(&mirror->guarded)));) {
        int64_t lost = MIN(excess, context->tokens);
        context->tokens -= lost;
        context->among->tokens -= lost;
        excess -= lost;
        if (!context->tokens) leave(context);
    }
}

static Replica *count_as_sent(Self *self, Job *job, Mirror *mirror) {
    Context *context = &self->contexts[job->thread->index];
    leave(context);
    context->home = mirror;
    context->running++;
    mirror->running_tokens += job->input_tokens;
    evict(mirror);
    job->notes[ADMISSION][0] = mirror->replica->index;
    return mirror->replica;
}

static void wake_at(Cluster *cluster, Self *self, double at_s) {
    if (self->timer_s > cluster->now_s && self->timer_s <= at_s) return;
    self->timer_s = at_s;
    set_timer(cluster, ADMISSION, at_s, NULL);
}

static void release(Cluster *cluster, Self *self) {
    while (!list_is_empty(&self->held)) {
        Job *job = first_job(&self->held);
        Mirror *mirror = choose(cluster, self, job);
        double next_s = job->arrival_s + self->max_hold_s;
        if (next_s > cluster->now_s && !has_room(cluster, mirror, job)) {
            for (int32_t i = 0; i < cluster->replica_count; i++) {
                room(cluster, &self->mirrors[i]);
                const Context *pinned = oldest(&self->mirrors[i].guarded);
                if (pinned) next_s = fmin(next_s, pinned->pinned_until_s);
            }
            wake_at(cluster, self, next_s);
            return;
        }
        list_remove(&job->link);
        job_dispatch(cluster, job, count_as_sent(self, job, mirror));
    }
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    const Context *context = &self->contexts[job->thread->index];
    bool is_warm = can_take(cluster, context->home, job) &&
                   (context->running || (context->among && 2 * context->tokens >= job->input_tokens));
    if (is_warm || job->input_tokens <= self->small_tokens) {
        Mirror *mirror = is_warm ? context->home : choose(cluster, self, job);
        job_dispatch(cluster, job, count_as_sent(self, job, mirror));
    } else {
        list_append(&self->held, &job->link);
    }
    release(cluster, self);
    return HOLD;
}

/* A long context costs more to compute again for each token that it takes, so it is kept for a
 * lower rate of return. */
static double pin_s(const Self *self, const Job *job) {
    if (!self->returns.bins) return self->pin_s;
    double rate = self->min_rate / (1 + job->input_tokens / self->long_tokens);
    return returns_time_above(&self->returns, job->request, rate);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job)) return;
    Context *context = &self->contexts[job->thread->index];
    Mirror *mirror = &self->mirrors[(int32_t)job->notes[ADMISSION][0]];
    leave(context);
    context->home = mirror;
    context->running--;
    context->tokens = job_tokens(job);
    context->pinned_until_s = cluster->now_s + pin_s(self, job);
    mirror->running_tokens -= job->input_tokens;
    join(context, &mirror->guarded);
    evict(mirror);
    release(cluster, self);
}

static void on_timer(Cluster *cluster, Self *self, void *item) { release(cluster, self); }

const Rule admission_gateway = {
    STATE_WITH(PARAMETER(pin_s), PARAMETER(min_rate), PARAMETER(long_tokens),
               PARAMETER(memory_share), PARAMETER(max_hold_s), PARAMETER(small_tokens),
               PARAMETER(use_models)),
    .create = create,
    .admit = admit,
    .on_end = on_end,
    .on_timer = on_timer,
};
