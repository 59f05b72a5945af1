/* Ranking for policies that decide by context or by session rather than by block.
 *
 * A leaf belongs to the context (one conversation on one model) that used it last, until that
 * context sends another request. Then it is abandoned.
 *
 * Reads "thread" and "session", which number each request's context and session, and where requests
 * are served in an instant, "running_us": how long each really ran. That is the future, so it may
 * tell only whether the request has finished by now. */
#ifndef AGENTTRACE_CONTEXTS_H
#define AGENTTRACE_CONTEXTS_H

#include "cache/list.h"
#include "cache/ranking.h"

typedef struct {
    int32_t latest; /* request */
    bool is_released;
    bool was_released; /* also before `latest` was shown again, as a prefetch does */
    int64_t started_us, released_us, finished_us;
    Run *leaf;       /* at most one leaf belongs to it, as a prompt is one path */
    Link in_session; /* while it has a leaf */
} Context;

typedef struct {
    int32_t arrival; /* counts sessions from 1, as this cache first saw them */
    int32_t latest;  /* the request released last */
    int64_t released_us;
    Link with_leaves;
} Session;

/* A policy's own state starts with Contexts, and its run state with RankedRun. */
typedef struct {
    Ranking ranking;
    const int32_t *thread, *session;
    const int64_t *running_us;
    int32_t thread_count, arrivals;
    Context *of_thread;
    Session *sessions;
} Contexts;

#define RANK_ABANDONED ((Rank){.key = -INFINITY})

/* Returns the policy's zeroed state of `state_bytes`. */
void *contexts_create(Cache *cache, size_t state_bytes, RankFunction rank);

static inline Context *context_of(const Contexts *self, int32_t request) {
    return &self->of_thread[self->thread[request]];
}

static inline Session *session_of(const Contexts *self, int32_t request) {
    return &self->sessions[self->session[request]];
}

/* NULL for an abandoned leaf. */
static inline Context *owner_of(const Contexts *self, const Run *leaf) {
    Context *context = context_of(self, leaf->last_request);
    return context->is_released && context->latest == leaf->last_request ? context : NULL;
}

/* Ranks again the leaves that belong to any context of the request's session. */
void contexts_update_session(Contexts *self, int32_t request);

void contexts_on_request(void *self, int32_t request);
void contexts_on_finish(void *self, int32_t request, Run *tip);
void contexts_on_evictable(void *self, Run *run);
void contexts_on_unevictable(void *self, Run *run);

#define CONTEXT_LEAF_HOOKS                                                                         \
    .needs_replies = true, .on_evictable = contexts_on_evictable,                                  \
    .on_unevictable = contexts_on_unevictable

/* All but on_request and on_finish, which must call the two above. */
#define CONTEXT_HOOKS                                                                              \
    CONTEXT_LEAF_HOOKS, .run_state_bytes = sizeof(RankedRun), .merge = policy_always_merge,        \
        .choose_victim = ranking_choose_victim

#endif
