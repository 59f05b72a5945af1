#include "cluster/programs.h"

void programs_create(Cluster *cluster, Programs *programs, TurnOf *turn_of) {
    ALLOCATE(cluster, programs->by_thread, cluster->trace.threads);
    ALLOCATE(cluster, programs->census, cluster->replica_count);
    ALLOCATE(cluster, programs->lines, cluster->replica_count * LINES_PER_REPLICA);
    list_init(&programs->active);
    list_init(&programs->idle);
    list_init(&programs->holding);
    programs->turn_of = turn_of;
}

/* A link that stays in the list keeps its place. */
static void keep_in(Link *list, Link *link, bool belongs) {
    if (belongs && !link->next) list_append(list, link);
    if (belongs || !link->next) return;
    list_remove(link);
    *link = (Link){0};
}

/* Call after any change to the program. */
static void relist(Cluster *cluster, Programs *programs, Program *program) {
    bool is_live = program->place != OUTSIDE;
    keep_in(&programs->active, &program->among_active, program->place == ACTIVE);
    keep_in(&programs->idle, &program->among_idle, is_live && !program->thread->in_flight);
    keep_in(&programs->holding, &program->among_holding, program->held_count);
    if (program->line) {
        tournament_remove(&program->line->programs, &program->contender);
        program->line->count--;
        program->line = NULL;
    }
    if (!is_live || program->place == ACTIVE) return;
    Turn turn = programs->turn_of(cluster, cluster->rules[ADMISSION].self, program);
    if (turn.line == NO_LINE) return;
    program->contender.rank = turn.rank;
    program->line = &programs->lines[program->replica->index * LINES_PER_REPLICA + turn.line];
    program->line->count++;
    tournament_add(cluster->call, &program->line->programs, &program->contender);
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

Program *programs_enter(Cluster *cluster, Programs *programs, const Job *job) {
    Program *program = &programs->by_thread[job->thread->index];
    if (program->place == OUTSIDE) {
        *program = (Program){.thread = job->thread, .replica = job->replica, .place = PAUSED};
        list_init(&program->held);
        program->contender = (Contender){.drift = {0, INFINITY}, .order = ++cluster->sequence};
        count(programs, program, 1);
    }
    resize(programs, program, job->input_tokens);
    relist(cluster, programs, program);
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
    relist(cluster, programs, program);
}

Verdict programs_admit(Cluster *cluster, Programs *programs, Program *program, Job *job) {
    if (program->place == ACTIVE) {
        if (replica_can_serve(cluster, program->replica, job)) job->replica = program->replica;
        return ADMIT;
    }
    list_append(&program->held, &job->link);
    program->held_count++;
    programs->census[program->replica->index].held_jobs++;
    relist(cluster, programs, program);
    return HOLD;
}

Program *programs_on_end(Cluster *cluster, Programs *programs, const Job *job) {
    Program *program = &programs->by_thread[job->thread->index];
    if (program->place == OUTSIDE || !was_served(cluster, job)) return NULL;
    resize(programs, program, job_tokens(job));
    relist(cluster, programs, program);
    if (job->thread->in_flight || !ends_program(cluster, job->request)) return program;
    programs_move(cluster, programs, program, program->replica, OUTSIDE);
    return NULL;
}

void programs_end_silent(Cluster *cluster, Programs *programs, double silence_s) {
    while (!list_is_empty(&programs->idle)) {
        Program *program = LIST_ITEM(programs->idle.next, Program, among_idle);
        if (cluster->now_s - program->thread->idle_since_s < silence_s) return;
        programs_move(cluster, programs, program, program->replica, OUTSIDE);
    }
}

static Program *first_in_open_lines(Cluster *cluster, Programs *programs) {
    Contender *first = NULL;
    for (int32_t i = 0; i < cluster->replica_count * LINES_PER_REPLICA; i++) {
        Line *line = &programs->lines[i];
        if (!line->count || line->closed_in_round == programs->round) continue;
        Contender *own = tournament_winner(&line->programs, cluster->now_s, NULL, NULL);
        if (!first || own->rank < first->rank ||
            (own->rank == first->rank && own->order < first->order))
            first = own;
    }
    return first ? LIST_ITEM(first, Program, contender) : NULL;
}

void programs_resume(Cluster *cluster, Programs *programs,
                     void (*try_to_resume)(Cluster *cluster, Self *self, Program *program)) {
    programs->round++;
    for (Program *program; (program = first_in_open_lines(cluster, programs));) {
        try_to_resume(cluster, cluster->rules[ADMISSION].self, program);
        if (program->line) program->line->closed_in_round = programs->round;
    }
}

void programs_choose(Cluster *cluster, Programs *programs, Program *program, double key) {
    heap_push(cluster->call, &programs->chosen, (Entry){key, program->contender.order, program});
}
