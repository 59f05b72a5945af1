/* How the core talks to Python: named arrays and numbers in, named arrays out.
 *
 * A routine is `void routine(Call *)` and runs without the GIL. Memory from call_alloc lives until
 * the routine ends, and call_fail leaves the routine at once, so no code here frees anything or
 * passes errors up. Python may send anything: read through these functions, which check type,
 * length and range. */
#ifndef AGENTTRACE_CALL_H
#define AGENTTRACE_CALL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Call Call;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* For a fault of the calling code. Raises ValueError in Python. */
_Noreturn void call_fail(Call *call, const char *format, ...);
/* For a user's input that is past a limit. Raises InputError, whose message the user reads. */
_Noreturn void call_refuse(Call *call, const char *format, ...);

bool call_has(Call *call, const char *name);
double call_number(Call *call, const char *name);
int64_t call_integer(Call *call, const char *name, int64_t lowest, int64_t highest);
const char *call_text(Call *call, const char *name);

/* An array's element count, which is below 2^31 so that any index fits an int32_t. */
int32_t call_length(Call *call, const char *name);
const int32_t *call_i32(Call *call, const char *name, int64_t length, int32_t lowest,
                        int32_t highest);
const int64_t *call_i64(Call *call, const char *name, int64_t length, int64_t lowest,
                        int64_t highest);
/* Float arrays may hold NaN and infinities. */
const float *call_f32(Call *call, const char *name, int64_t length);
const double *call_f64(Call *call, const char *name, int64_t length);
/* An array that both sides write, to exchange values around call_back. */
double *call_shared_f64(Call *call, const char *name, int64_t length);

/* Zeroed arrays that Python receives when the routine ends. */
int32_t *call_result_i32(Call *call, const char *name, int64_t length);
int64_t *call_result_i64(Call *call, const char *name, int64_t length);
double *call_result_f64(Call *call, const char *name, int64_t length);
/* Hands over the first `length` elements of an array from call_alloc or call_grow. */
void call_return_i32(Call *call, const char *name, int32_t *values, int64_t length);
void call_return_i64(Call *call, const char *name, int64_t *values, int64_t length);
void call_return_f64(Call *call, const char *name, double *values, int64_t length);

/* Zeroed memory. */
void *call_alloc(Call *call, int64_t count, size_t element_bytes);
/* Like realloc: `memory` may be NULL, and the added part is not zeroed. */
void *call_grow(Call *call, void *memory, int64_t count, size_t element_bytes);
void call_free(Call *call, void *memory);

/* Calls the Python function `name` without arguments. Its exception ends the routine. */
void call_back(Call *call, const char *name);
/* Ends the routine on Ctrl-C, or if the optional callback "poll" raises. Takes the GIL, so long
 * loops call it every POLL_INTERVAL steps. */
void call_poll(Call *call);
#define POLL_INTERVAL 16384

#endif
