#include "cluster/programs.h"

void programs_create(Cluster *cluster, Programs *programs) {
    ALLOCATE(cluster, programs->by_thread, cluster->trace.threads);
    ALLOCATE(cluster, programs->census, cluster->replica_count);
    list_init(&programs->live);
}

static void count(Programs *programs, const Program *program, int32_t sign) {
    Census *census = &programs->census[program->replica->index];
    census->count[program->place] += sign;
    census->tokens[program->place] += sign * program->tokens;
    census->held_jobs += sign * program->held_count;
}

static void resize(Programs *programs, Program *program, double tokens) {
    programs->census[program->replica->index].tokens[program->place] += tokens - program->tokens;
    program->tokens = tokens;
}

Program *programs_enter(Programs *programs, const Job *job) {
    Program *program = &programs->by_thread[job->thread->index];
    if (program->place == OUTSIDE) {
        *program = (Program){.thread = job->thread, .replica = job->replica, .place = PAUSED};
        list_init(&program->held);
        list_append(&programs->live, &program->among_live);
        count(programs, program, 1);
    }
    resize(programs, program, job->input_tokens);
    return program;
}

void programs_move(Cluster *cluster, Programs *programs, Program *program, Replica *replica,
                   Place place) {
    count(programs, program, -1);
    program->replica = replica;
    program->place = place;
    program->has_run |= place == ACTIVE;
    while (place == ACTIVE && program->held_count) {
        Job *job = first_job(&program->held);
        list_remove(&job->link);
        program->held_count--;
        job_dispatch(cluster, job, replica);
    }
    count(programs, program, 1);
    if (place == OUTSIDE) list_remove(&program->among_live);
}

Verdict programs_admit(Cluster *cluster, Programs *programs, Program *program, Job *job) {
    if (program->place == ACTIVE) {
        if (replica_can_serve(cluster, program->replica, job)) job->replica = program->replica;
        return ADMIT;
    }
    list_append(&program->held, &job->link);
    program->held_count++;
    programs->census[program->replica->index].held_jobs++;
    return HOLD;
}

Program *programs_on_end(Cluster *cluster, Programs *programs, const Job *job) {
    Program *program = &programs->by_thread[job->thread->index];
    if (program->place == OUTSIDE || !was_served(cluster, job)) return NULL;
    resize(programs, program, job_tokens(job));
    if (job->thread->in_flight || !ends_program(cluster, job->request)) return program;
    programs_move(cluster, programs, program, program->replica, OUTSIDE);
    return NULL;
}

/* A link keeps its `next` when it is removed, so the walk goes on. */
void programs_end_silent(Cluster *cluster, Programs *programs, double silence_s) {
    FOR_EACH_PROGRAM(program, programs) {
        const Thread *thread = program->thread;
        if (!thread->in_flight && cluster->now_s - thread->idle_since_s >= silence_s)
            programs_move(cluster, programs, program, program->replica, OUTSIDE);
    }
}

void programs_choose(Cluster *cluster, Programs *programs, Program *program, double key) {
    heap_push(cluster->call, &programs->chosen, (Entry){key, ++cluster->sequence, program});
}
