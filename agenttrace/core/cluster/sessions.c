/* When requests arrive. A session starts at its given time or when a slot frees. A request that
 * waits for no other keeps its recorded offset from that start; any other comes its recorded gap
 * after the last of those has ended. */
#include "cluster/sessions.h"
#include "cluster/rule.h"

struct Sessions {
    const int32_t *order;
    const double *start_s;   /* by place in `order`; NULL when sessions take slots */
    const double *allowed_s; /* by session: from its start to its deadline */
    int32_t started, given_slots;

    /* Request r frees requests follower[first_follower[r]] up to the next request's first. */
    const int32_t *first_follower, *follower;
    const double *gap_s;
    int32_t *awaited;
    int32_t *next_unbound; /* its session's next request that waits for no other, or -1 */

    /* If there is a closing session, the run stops once all that came by its start has ended. */
    int32_t closing_session, unended;
    double closing_s;

    /* A run may also stop at any time from judged_s on, if over hopeless_share of the requests that
     * have ended since half that time missed the SLO. */
    double judged_s, hopeless_share;
    int32_t judged, missed;
};

/* Fewer requests than this may miss together in a passing burst. */
enum { LEAST_JUDGED = 2000 };

static void read_dependencies(Cluster *cluster, Sessions *self) {
    Call *call = cluster->call;
    int32_t requests = cluster->prompts.count, edges = call_length(call, "job_follower");
    self->first_follower = call_i32(call, "job_first_follower", (int64_t)requests + 1, 0, edges);
    self->follower = call_i32(call, "job_follower", edges, 0, requests - 1);
    self->gap_s = request_column(cluster, "job_gap_s");
    ALLOCATE(cluster, self->awaited, requests);
    for (int32_t request = 0; request < requests; request++)
        for (int32_t i = self->first_follower[request]; i < self->first_follower[request + 1]; i++)
            self->awaited[self->follower[i]]++;
}

static void offer_slot(Cluster *cluster, Sessions *self, double at_s) {
    if (self->given_slots == cluster->trace.sessions) return;
    Session *next = &cluster->sessions[self->order[self->given_slots++]];
    cluster_schedule(cluster, EVENT_SESSION_START, at_s, next);
}

void sessions_create(Cluster *cluster) {
    Call *call = cluster->call;
    int32_t count = cluster->trace.sessions;
    Sessions *self = ALLOCATE(cluster, cluster->schedule, 1);
    self->order = call_i32(call, "session_order", count, 0, count - 1);
    self->allowed_s = call_f64(call, "session_allowed_s", count);
    self->closing_session = call_has(call, "session_closing")
                                ? (int32_t)call_integer(call, "session_closing", 0, count - 1)
                                : -1;
    bool may_give_up = call_has(call, "session_judged_s");
    self->judged_s = may_give_up ? call_number(call, "session_judged_s") : INFINITY;
    self->hopeless_share = may_give_up ? call_number(call, "session_hopeless_share") : 1;
    read_dependencies(cluster, self);

    ALLOCATE(cluster, cluster->sessions, count);
    ALLOCATE(cluster, self->next_unbound, cluster->prompts.count);
    for (int32_t i = 0; i < count; i++) {
        cluster->sessions[i] = (Session){.index = i, .first_request = -1, .rank = -1};
        list_init(&cluster->sessions[i].contenders);
    }
    for (int32_t request = cluster->prompts.count - 1; request >= 0; request--) {
        Session *session = &cluster->sessions[cluster->trace.session[request]];
        session->unfinished++;
        if (self->awaited[request]) continue;
        self->next_unbound[request] = session->first_request;
        session->first_request = request;
    }

    if (call_has(call, "session_slots")) {
        int64_t slots = call_integer(call, "session_slots", 1, INT32_MAX);
        const char *name = "session_slot_start_s";
        const double *start_s = call_has(call, name) ? call_f64(call, name, slots) : NULL;
        for (int64_t slot = 0; slot < MIN(slots, count); slot++)
            offer_slot(cluster, self, start_s ? start_s[slot] : 0);
    } else if (count) {
        self->start_s = call_f64(call, "session_start_s", count);
        offer_slot(cluster, self, self->start_s[0]);
    }
}

void session_start(Cluster *cluster, Session *session) {
    Sessions *self = cluster->schedule;
    const double *time_s = cluster->trace.time_s;
    if (session->rank >= 0 || session->first_request < 0)
        call_fail(cluster->call, "session %d cannot start", session->index);
    session->rank = self->started++;
    session->start_s = cluster->now_s;
    session->shift_s = cluster->now_s - time_s[session->first_request];
    session->deadline_s = cluster->now_s + self->allowed_s[session->index];
    for (int32_t r = session->first_request; r >= 0; r = self->next_unbound[r]) {
        cluster->outcome.idle_before_s[r] = time_s[r] - time_s[session->first_request];
        cluster_schedule_arrival(cluster, r, time_s[r] + session->shift_s);
    }
    if (self->start_s && self->started < cluster->trace.sessions)
        offer_slot(cluster, self, self->start_s[self->started]);
    if (session->index != self->closing_session) return;
    self->closing_s = cluster->now_s;
    const Outcome *outcome = &cluster->outcome;
    for (int32_t r = 0; r < cluster->prompts.count; r++)
        self->unended += outcome->arrival_s[r] <= self->closing_s && isnan(outcome->finish_s[r]);
}

static bool is_hopeless(const Cluster *cluster, Sessions *self, const Job *job) {
    if (cluster->now_s < self->judged_s / 2) return false;
    double first_token_s = cluster->outcome.first_token_s[job->request];
    self->judged++;
    self->missed += !(first_token_s - job->arrival_s <= cluster->slo_ttft_s &&
                      cluster->now_s - first_token_s <= cluster->slo_tpot_s * job->output_tokens);
    return cluster->now_s >= self->judged_s && self->judged >= LEAST_JUDGED &&
           self->missed > self->hopeless_share * self->judged;
}

void sessions_on_end(Cluster *cluster, const Job *job) {
    Sessions *self = cluster->schedule;
    const int32_t *first = &self->first_follower[job->request];
    for (int32_t i = first[0]; i < first[1]; i++) {
        int32_t next = self->follower[i];
        if (--self->awaited[next]) continue;
        double arrival_s = cluster->now_s + self->gap_s[next];
        job->session->shift_s = arrival_s - cluster->trace.time_s[next];
        cluster->outcome.idle_before_s[next] = job->idle_before_s + self->gap_s[next];
        cluster_schedule_arrival(cluster, next, arrival_s);
        if (self->unended && arrival_s <= self->closing_s) self->unended++;
    }
    if (self->unended && job->arrival_s <= self->closing_s) cluster->is_over |= !--self->unended;
    if (is_hopeless(cluster, self, job)) cluster->is_over = true;
    if (--job->session->unfinished == 0 && !self->start_s)
        offer_slot(cluster, self, cluster->now_s);
}
