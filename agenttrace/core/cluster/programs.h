/* For admission rules that let whole programs in and out. A program is a thread's run of turns. It
 * ends with a reply that calls no tool or, since logs give no other notice, after a long silence.
 */
#ifndef AGENTTRACE_PROGRAMS_H
#define AGENTTRACE_PROGRAMS_H

#include "cluster/routing.h"

typedef enum { OUTSIDE, ACTIVE, OFFLOADED, PAUSED } Place;

typedef struct {
    Link among_live;
    Link held; /* its jobs that wait for it to be active */
    int32_t held_count;
    Thread *thread;
    Replica *replica;
    Place place;
    bool has_run;
    double tokens; /* of its latest context */
} Program;

/* How much of one replica's programs is in each place. */
typedef struct {
    int32_t count[PAUSED + 1];
    double tokens[PAUSED + 1];
    int32_t held_jobs;
} Census;

typedef struct {
    Program *by_thread;
    Census *census; /* by replica */
    Link live;
    Heap chosen;
} Programs;

void programs_create(Cluster *cluster, Programs *programs);

/* The job's program, with its size brought up to date. A new one is PAUSED on the job's replica. */
Program *programs_enter(Programs *programs, const Job *job);
/* A program that becomes ACTIVE sends its held jobs to `replica`. */
void programs_move(Cluster *cluster, Programs *programs, Program *program, Replica *replica,
                   Place place);
/* ADMIT, on the program's replica, if it is active; otherwise HOLD. */
Verdict programs_admit(Cluster *cluster, Programs *programs, Program *program, Job *job);
/* Returns the program if it goes on. */
Program *programs_on_end(Cluster *cluster, Programs *programs, const Job *job);
void programs_end_silent(Cluster *cluster, Programs *programs, double silence_s);

/* `programs_next` gives those that were chosen, lowest key first and then oldest. */
void programs_choose(Cluster *cluster, Programs *programs, Program *program, double key);
static inline Program *programs_next(Programs *programs) {
    return programs->chosen.count ? heap_pop(&programs->chosen).item : NULL;
}

/* Whether it has a request on a replica, rather than a tool running or a request held. */
static inline bool is_reasoning(const Program *program) {
    return program->thread->in_flight > program->held_count;
}

#define FOR_EACH_PROGRAM(program, programs)                                                        \
    for (Program *program = (Program *)(programs)->live.next;                                      \
         &program->among_live != &(programs)->live; program = (Program *)program->among_live.next)

#endif
