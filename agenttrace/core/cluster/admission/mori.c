/* MORI (arXiv 2606.00866): programs are ranked by idleness, the share of their last cycles spent in
 * tools. The busiest stay on the GPU; the idlest go to the first tier, or wait with no KV once that
 * is full. A request runs only when its program is on the GPU. Nothing is predicted.
 *
 * Ours: a waiting program replaces idler ones, and the tier evicts by the run's policy. */
#include "cluster/programs.h"

enum { CYCLES = 5 };

typedef struct {
    double tool_s[CYCLES], inference_s[CYCLES];
    int32_t cycles;
} History;

struct Self {
    double tick_s, silence_s;
    Programs programs;
    History *histories;
};

/* The tool call under way counts; time spent waiting for the scheduler does not. */
static double idleness(const Cluster *cluster, const Self *self, const Thread *thread) {
    const History *history = &self->histories[thread->index];
    double tool_s = thread->in_flight ? 0 : cluster->now_s - thread->idle_since_s, inference_s = 0;
    for (int i = 0; i < CYCLES; i++)
        tool_s += history->tool_s[i], inference_s += history->inference_s[i];
    return tool_s > 0 ? tool_s / (tool_s + inference_s) : 0;
}

/* None passes one that could not be placed, so all wait in one line. */
static Turn turn_of(const Cluster *cluster, const Self *self, const Program *program) {
    int turn = program->place == OFFLOADED ? 0 : program->has_run ? 1 : 2;
    return (Turn){program->held_count ? 0 : NO_LINE,
                  2 * turn + idleness(cluster, self, program->thread)};
}

static void create(Cluster *cluster, Self *self) {
    programs_create(cluster, &self->programs, turn_of);
    ALLOCATE(cluster, self->histories, cluster->trace.threads);
    cluster->rules[ADMISSION].tick_s = self->tick_s;
}

static double room(const Cluster *cluster, const Self *self, const Replica *replica) {
    return capacity_tokens(cluster, replica) - self->programs.census[replica->index].tokens[ACTIVE];
}

static void demote(Cluster *cluster, Self *self, Program *program) {
    Replica *replica = program->replica;
    double offloaded = self->programs.census[replica->index].tokens[OFFLOADED] + program->tokens;
    bool fits = cluster->tier_count &&
                offloaded <= (double)replica->tiers[0].cache->capacity_blocks * cluster->block_size;
    programs_move(cluster, &self->programs, program, replica, fits ? OFFLOADED : PAUSED);
    hold_end(cluster, program->thread);
}

/* It takes the place of programs in tool calls that are idler than itself, if those are enough. */
static void try_to_promote(Cluster *cluster, Self *self, Program *candidate) {
    Programs *programs = &self->programs;
    Replica *replica = candidate->replica;
    double needed = fmin(candidate->tokens, capacity_tokens(cluster, replica));
    double own = idleness(cluster, self, candidate->thread), reach = room(cluster, self, replica);
    if (reach < needed) FOR_EACH_ACTIVE(program, programs) {
            if (program->replica != replica || is_reasoning(program)) continue;
            double other = idleness(cluster, self, program->thread);
            if (other <= own) continue;
            reach += program->tokens;
            programs_choose(cluster, programs, program, -other);
        }
    for (Program *program; (program = programs_next(programs));)
        if (reach >= needed && room(cluster, self, replica) < needed)
            demote(cluster, self, program);
    if (reach >= needed) programs_move(cluster, programs, candidate, replica, ACTIVE);
}

static void on_arrival(Cluster *cluster, Self *self, Job *job) {
    History *history = &self->histories[job->thread->index];
    if (!history->cycles || job->thread->in_flight > 1) return;
    history->tool_s[(history->cycles - 1) % CYCLES] = cluster->now_s - job->thread->idle_since_s;
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Program *program = programs_enter(cluster, &self->programs, job);
    if (program->place == PAUSED)
        programs_move(cluster, &self->programs, program, job->replica, PAUSED);
    if (program->place != ACTIVE && !self->programs.census[program->replica->index].held_jobs)
        try_to_promote(cluster, self, program);
    return programs_admit(cluster, &self->programs, program, job);
}

/* The engine evicts programs that are off the GPU first, then the idlest: holds that yield. */
static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!was_served(cluster, job)) return;
    History *history = &self->histories[job->thread->index];
    history->tool_s[history->cycles % CYCLES] = 0;
    history->inference_s[history->cycles++ % CYCLES] = job->service_s;
    const Program *program = programs_on_end(cluster, &self->programs, job);
    if (program && program->place == ACTIVE)
        hold_begin(cluster, ADMISSION, job->replica, job->request,
                   cluster->now_s + self->silence_s);
}

static double hold_worth(Cluster *cluster, Self *self, Thread *thread) {
    return -idleness(cluster, self, thread);
}

static bool hold_yields(Cluster *cluster, Self *self, Thread *thread, Job *waiting) { return true; }

static void on_tick(Cluster *cluster, Self *self) {
    Programs *programs = &self->programs;
    programs_end_silent(cluster, programs, self->silence_s);
    FOR_EACH_ACTIVE(program, programs) {
        if (room(cluster, self, program->replica) < 0)
            programs_choose(cluster, programs, program,
                            2 * is_reasoning(program) - idleness(cluster, self, program->thread));
    }
    for (Program *program; (program = programs_next(programs));)
        if (room(cluster, self, program->replica) < 0) demote(cluster, self, program);

    programs_resume(cluster, programs, try_to_promote);
}

const Rule admission_mori = {
    STATE_WITH(PARAMETER(tick_s), PARAMETER(silence_s)),
    .create = create,
    .on_arrival = on_arrival,
    .admit = admit,
    .on_end = on_end,
    .on_tick = on_tick,
    .hold_worth = hold_worth,
    .hold_yields = hold_yields,
};
