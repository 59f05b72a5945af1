/* For admission rules that let whole programs in and out. A program is a thread's run of turns. It
 * ends with a reply that calls no tool or, since logs give no other notice, after a long silence.
 *
 * In overload nearly all programs wait, so nothing here walks over them all. */
#ifndef AGENTTRACE_PROGRAMS_H
#define AGENTTRACE_PROGRAMS_H

#include "cluster/routing.h"

typedef enum { OUTSIDE, ACTIVE, OFFLOADED, PAUSED } Place;

typedef struct {
    Link among_active, among_idle, among_holding; /* zeroed while it is not in that list */
    Contender contender;                          /* its order counts programs as they began */
    struct Line *line;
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

/* Where a program that is not active waits for its turn: in which of its replica's lines, if any,
 * and with what rank. This may change only with the program itself, or as its requests come and go.
 */
enum { NO_LINE = -1, LINES_PER_REPLICA = 3 };
typedef struct {
    int32_t line;
    double rank;
} Turn;
typedef Turn TurnOf(const Cluster *cluster, const Self *self, const Program *program);

typedef struct Line {
    Tournament programs;
    int32_t count;
    uint64_t closed_in_round;
} Line;

typedef struct {
    Program *by_thread;
    Census *census; /* by replica */
    Link active;
    Link idle;    /* with no request in flight, the longest idle first */
    Link holding; /* with a job held, the longest held first */
    Line *lines;
    TurnOf *turn_of;
    uint64_t round;
    Heap chosen;
} Programs;

void programs_create(Cluster *cluster, Programs *programs, TurnOf *turn_of);

/* The job's program, with its size brought up to date. A new one is PAUSED on the job's replica. */
Program *programs_enter(Cluster *cluster, Programs *programs, const Job *job);
/* A program that becomes ACTIVE sends its held jobs to `replica`. */
void programs_move(Cluster *cluster, Programs *programs, Program *program, Replica *replica,
                   Place place);
/* ADMIT, on the program's replica, if it is active; otherwise HOLD. */
Verdict programs_admit(Cluster *cluster, Programs *programs, Program *program, Job *job);
/* Returns the program if it goes on. */
Program *programs_on_end(Cluster *cluster, Programs *programs, const Job *job);
void programs_end_silent(Cluster *cluster, Programs *programs, double silence_s);

/* Offers the waiting programs to `try_to_resume`, lowest rank first and then oldest. One that it
 * does not make ACTIVE is taken to answer for all behind it in its line. */
void programs_resume(Cluster *cluster, Programs *programs,
                     void (*try_to_resume)(Cluster *cluster, Self *self, Program *program));

/* `programs_next` gives those that were chosen, lowest key first and then oldest. */
void programs_choose(Cluster *cluster, Programs *programs, Program *program, double key);
static inline Program *programs_next(Programs *programs) {
    return programs->chosen.count ? heap_pop(&programs->chosen).item : NULL;
}

/* Whether it has a request on a replica, rather than a tool running or a request held. */
static inline bool is_reasoning(const Program *program) {
    return program->thread->in_flight > program->held_count;
}

#define FOR_EACH_ACTIVE(program, programs)                                                         \
    for (Program *program = (Program *)(programs)->active.next;                                    \
         &program->among_active != &(programs)->active;                                            \
         program = (Program *)program->among_active.next)

#endif
