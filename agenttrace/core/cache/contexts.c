#include "cache/contexts.h"

static const int32_t *read_numbering(Cache *cache, const char *name, int32_t *count) {
    int32_t requests = cache->prompts->count;
    const int32_t *numbers = call_i32(cache->call, name, requests, 0, requests - 1);
    *count = 0;
    for (int32_t i = 0; i < requests; i++) *count = MAX(*count, numbers[i] + 1);
    return numbers;
}

void *contexts_create(Cache *cache, size_t state_bytes, RankFunction rank) {
    Call *call = cache->call;
    Contexts *self = ranking_create(cache, state_bytes, rank);
    int32_t session_count;
    self->thread = read_numbering(cache, "thread", &self->thread_count);
    self->session = read_numbering(cache, "session", &session_count);
    if (call_has(call, "running_us"))
        self->running_us = call_i64(call, "running_us", cache->prompts->count, 0, MAX_TIME_US);
    self->of_thread = call_alloc(call, self->thread_count, sizeof(Context));
    self->sessions = call_alloc(call, session_count, sizeof(Session));
    return self;
}

static void disown(Context *context) {
    list_remove(&context->in_session);
    context->leaf = NULL;
}

void contexts_on_request(void *contexts, int32_t request) {
    Contexts *self = contexts;
    Session *session = session_of(self, request);
    if (!session->arrival) {
        *session = (Session){.arrival = ++self->arrivals, .latest = -1};
        list_init(&session->with_leaves);
    }
    Context *context = context_of(self, request);
    Run *abandoned = context->leaf;
    if (abandoned) disown(context);
    int64_t now_us = self->ranking.cache->now_us;
    bool was_released = context->was_released && context->latest == request;
    *context = (Context){.latest = request, .was_released = was_released, .started_us = now_us};
    if (abandoned) ranking_update(&self->ranking, abandoned);
}

void contexts_on_finish(void *contexts, int32_t request, Run *tip) {
    (void)tip;
    Contexts *self = contexts;
    int64_t now_us = self->ranking.cache->now_us;
    session_of(self, request)->latest = request;
    session_of(self, request)->released_us = now_us;
    Context *context = context_of(self, request);
    if (context->latest != request) return; /* overtaken by the context's next request */
    context->is_released = context->was_released = true;
    context->finished_us = context->released_us = now_us;
    if (self->running_us) context->finished_us += self->running_us[request];
}

void contexts_on_evictable(void *self, Run *run) {
    Context *owner = owner_of(self, run);
    if (owner && !owner->leaf) {
        owner->leaf = run;
        list_append(&session_of(self, run->last_request)->with_leaves, &owner->in_session);
    }
    ranking_on_evictable(self, run);
}

void contexts_on_unevictable(void *self, Run *run) {
    Context *context = context_of(self, run->last_request);
    if (context->leaf == run) disown(context);
    ranking_on_unevictable(self, run);
}

void contexts_update_session(Contexts *self, int32_t request) {
    Link *list = &session_of(self, request)->with_leaves;
    for (Link *link = list->next; link != list; link = link->next)
        ranking_update(&self->ranking, LIST_ITEM(link, Context, in_session)->leaf);
}
