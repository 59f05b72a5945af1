/* Concur (arXiv 2601.22705): a window caps each replica's active agents, as TCP's caps packets. It
 * grows while KV usage is low, and is cut when usage is high and the hit rate has collapsed. Agents
 * pause only between turns, and resume in the order in which their requests came.
 *
 * It was designed for offline batches. Ours: the tick, the first window, the order of resuming, and
 * that usage leaves out evictable blocks. */
#include "cluster/programs.h"

typedef struct {
    double window, hit_rate;
    double hit_tokens, input_tokens; /* since the last tick */
} Control;

struct Self {
    double first_window, increase, decrease, low_usage, high_usage, hit_threshold, tick_s,
        silence_s;
    Programs programs;
    Control *controls;
};

static Turn turn_of(const Cluster *cluster, const Self *self, const Program *program) {
    return program->held_count ? (Turn){0, first_job(&program->held)->arrival_s}
                               : (Turn){NO_LINE, 0};
}

static void create(Cluster *cluster, Self *self) {
    programs_create(cluster, &self->programs, turn_of);
    ALLOCATE(cluster, self->controls, cluster->replica_count);
    for (int32_t i = 0; i < cluster->replica_count; i++)
        self->controls[i] = (Control){.window = fmax(1, self->first_window), .hit_rate = 1};
    cluster->rules[ADMISSION].tick_s = self->tick_s;
}

static double free_places(const Self *self, const Replica *replica) {
    int32_t active = self->programs.census[replica->index].count[ACTIVE];
    return floor(self->controls[replica->index].window) - active;
}

static void try_to_resume(Cluster *cluster, Self *self, Program *program) {
    if (free_places(self, program->replica) > 0)
        programs_move(cluster, &self->programs, program, program->replica, ACTIVE);
}

static Verdict admit(Cluster *cluster, Self *self, Job *job) {
    Programs *programs = &self->programs;
    Program *program = programs_enter(cluster, programs, job);
    bool keeps_place = program->place == ACTIVE && program->replica == job->replica;
    if (keeps_place && free_places(self, job->replica) >= 0) return ADMIT;
    programs_move(cluster, programs, program, job->replica, PAUSED);
    if (free_places(self, job->replica) > 0 && !programs->census[job->replica->index].held_jobs)
        programs_move(cluster, programs, program, job->replica, ACTIVE);
    return programs_admit(cluster, programs, program, job);
}

static void on_admit(Cluster *cluster, Self *self, Job *job) {
    Control *control = &self->controls[job->replica->index];
    control->hit_tokens += job->hit_tokens;
    control->input_tokens += job->input_tokens;
}

static void on_end(Cluster *cluster, Self *self, Job *job) {
    if (!programs_on_end(cluster, &self->programs, job))
        programs_resume(cluster, &self->programs, try_to_resume);
}

static void on_tick(Cluster *cluster, Self *self) {
    programs_end_silent(cluster, &self->programs, self->silence_s);
    for (int32_t i = 0; i < cluster->replica_count; i++) {
        Control *control = &self->controls[i];
        if (control->input_tokens) control->hit_rate = control->hit_tokens / control->input_tokens;
        control->hit_tokens = control->input_tokens = 0;
        double usage = kv_usage(&cluster->replicas[i]);
        if (usage < self->low_usage)
            control->window += self->increase;
        else if (usage > self->high_usage && control->hit_rate < self->hit_threshold)
            control->window = fmax(1, control->window * self->decrease);
    }
    programs_resume(cluster, &self->programs, try_to_resume);
}

const Rule admission_concur = {
    STATE_WITH(PARAMETER(first_window), PARAMETER(increase), PARAMETER(decrease),
               PARAMETER(low_usage), PARAMETER(high_usage), PARAMETER(hit_threshold),
               PARAMETER(tick_s), PARAMETER(silence_s)),
    .create = create,
    .admit = admit,
    .on_admit = on_admit,
    .on_end = on_end,
    .on_tick = on_tick,
};
