/* Idle ages in steps that start at 0, 1, 1.5, 2, 3, 4, 6 ... seconds. The last, from a day and a
 * half, has no end. */
#ifndef AGENTTRACE_AGE_STEPS_H
#define AGENTTRACE_AGE_STEPS_H

#include <stdint.h>

enum { AGE_STEPS = 36 };

static inline int64_t age_step_start_us(int step) {
    return step ? (int64_t)(step % 2 ? 1000000 : 1500000) << (step - 1) / 2 : 0;
}

static inline int age_step(int64_t age_us) {
    int step = 0;
    while (step + 1 < AGE_STEPS && age_us >= age_step_start_us(step + 1)) step++;
    return step;
}

/* When something idle since `since_us` leaves this step; 0 for never. */
static inline int64_t age_step_until_us(int64_t since_us, int step) {
    return step + 1 < AGE_STEPS ? since_us + age_step_start_us(step + 1) : 0;
}

#endif
