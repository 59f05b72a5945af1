/* ThunderAgent (arXiv 2602.13692): the contexts of a replica's active programs must fit in its
 * memory. On each tick paused programs resume on the roomiest replica, and then programs are paused
 * until the rest fit: those in a tool call first, smallest first. A request that has been held for
 * too long resumes its program whether or not that fits.
 *
 * Ours: shared prefixes count in full. A program's own replica is tried first, and a forced resume
 * goes there, on a tick. */
#include "cluster/programs.h"

/* Above any context, so that a class comes before a size. */
static const double CLASS = 4.0 * MAX_REQUEST_TOKENS;

struct Self {
    double tick_s, buffer_tokens, silence_s, max_wait_s;
    Programs programs;
};

/* A line for each class, since a small program of a later class may fit where a large one did not.
 */
static Turn turn_of(const Cluster *cluster, const Self *self, const Program *program) {
    int turn = !program->held_count ? 2 : program->has_run ? 0 : 1;
    return (Turn){turn, turn * CLASS + program->tokens};
}

static void create(Cluster *cluster, Self *self) {
    programs_create(cluster, &self->programs, turn_of);
    cluster->rules[ADMISSION].tick_s = self->tick_s;
}

static double room(const Cluster *cluster, const Self *self, const Replica *replica) {
    const Census *census = &self->programs.census[replica->index];
    return capacity_tokens(cluster, replica) - census->tokens[ACTIVE] -
           self->buffer_tokens * census->count[ACTIVE];
}

/* Among replicas like its own; the one that has its KV if that has room. */
static void try_to_resume(Cluster *cluster, Self *self, Program *program) {
    double needed = program->tokens + self->buffer_tokens;
    Replica *own = program->replica, *best = own;
    if (room(cluster, self, own) < needed)
        for (Replica *each = cluster->replicas; each < cluster->replicas + cluster->replica_count;
             each++)
            if (each->model == own->model && each->role == own->role &&
                room(cluster, self, each) > room(cluster, self, best))
                best = each;
    bool is_empty = !self->programs.census[best->index].count[ACTIVE];
    if (room(cluster, self, best) >= needed || is_empty)
        programs_move(cluster, &self->programs, program, best, ACTIVE);
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Programs *programs = &self->programs;
    Program *program = programs_enter(cluster, programs, job);
    int32_t held_jobs = 0;
    for (int32_t i = 0; i < cluster->replica_count; i++) held_jobs += programs->census[i].held_jobs;
    if (!program->has_run && !held_jobs) try_to_resume(cluster, self, program);
    return programs_admit(cluster, programs, program, job);
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    programs_on_end(cluster, &self->programs, job);
}

static void on_tick(Cluster *cluster, Self *self) {
    Programs *programs = &self->programs;
    programs_end_silent(cluster, programs, self->silence_s);
    programs_resume(cluster, programs, try_to_resume);

    /* A reasoning program's request runs on; it is the next one that waits. */
    FOR_EACH_ACTIVE(program, programs) {
        if (room(cluster, self, program->replica) < 0)
            programs_choose(cluster, programs, program,
                            is_reasoning(program) * CLASS + program->tokens);
    }
    for (Program *program; (program = programs_next(programs));)
        if (room(cluster, self, program->replica) < 0)
            programs_move(cluster, programs, program, program->replica, PAUSED);

    for (Link *link = programs->holding.next; link != &programs->holding; link = link->next) {
        Program *program = LIST_ITEM(link, Program, among_holding);
        if (cluster->now_s - first_job(&program->held)->arrival_s < self->max_wait_s) break;
        programs_choose(cluster, programs, program, 0);
    }
    for (Program *program; (program = programs_next(programs));)
        programs_move(cluster, programs, program, program->replica, ACTIVE);
}

const Rule admission_thunderagent = {
    STATE_WITH(PARAMETER(tick_s), PARAMETER(buffer_tokens), PARAMETER(silence_s),
               PARAMETER(max_wait_s)),
    .create = create,
    .admit = admit,
    .on_end = on_end,
    .on_tick = on_tick,
};
