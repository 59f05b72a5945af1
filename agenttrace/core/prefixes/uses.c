/* Who used each block before, or will use it next, at a cost that follows prompts and not blocks.
 *
 * Every prompt takes a prefix of each chain that it crosses, so a chain's users form a stack:
 * the latest on top, and under it only those that went deeper. */
#include "prefixes/prompts.h"

typedef struct {
    int32_t user, end;
    int32_t below; /* 0 at the bottom */
} Visit;

typedef struct {
    Uses uses;
    int64_t count, own_first;
} Builder;

static void add_use(Builder *builder, int32_t user, int32_t end) {
    bool continues =
        builder->count > builder->own_first && builder->uses.user[builder->count - 1] == user;
    if (!continues) builder->uses.user[builder->count++] = user;
    builder->uses.end[builder->count - 1] = end;
}

static void reverse(int32_t *values, int64_t from, int64_t to) {
    for (to--; from < to; from++, to--) {
        int32_t held = values[from];
        values[from] = values[to];
        values[to] = held;
    }
}

/* A backward walk lists the last prompt first. On entry first[p + 1] is p's number of entries. */
static void put_in_prompt_order(Uses *uses, int32_t prompts, int64_t entries, bool backward) {
    if (backward) reverse(uses->user, 0, entries), reverse(uses->end, 0, entries);
    for (int32_t prompt = 0; prompt < prompts; prompt++) {
        int64_t from = uses->first[prompt], to = uses->first[prompt + 1] += from;
        if (backward) reverse(uses->user, from, to), reverse(uses->end, from, to);
    }
}

Uses prompts_find_uses(Call *call, const Prompts *prompts, bool backward) {
    int64_t crossings = 0;
    for (int32_t i = 0; i < prompts->count; i++)
        if (prompts->last_chain[i] >= 0)
            crossings += prompts->chains[prompts->last_chain[i]].level + 1;
    if (crossings >= INT32_MAX) call_refuse(call, "the trace is too large");

    /* A crossing adds an entry for each visit that it pops, and at most one more. */
    Builder builder = {.uses = {call_alloc(call, (int64_t)prompts->count + 1, sizeof(int64_t)),
                                call_alloc(call, 2 * crossings, sizeof(int32_t)),
                                call_alloc(call, 2 * crossings, sizeof(int32_t))}};
    Visit *visits = call_alloc(call, crossings + 1, sizeof(Visit));
    int32_t *top = call_alloc(call, prompts->chain_count, sizeof(int32_t));
    int32_t visit_count = 1;

    for (int32_t step = 0; step < prompts->count; step++) {
        int32_t prompt = backward ? prompts->count - 1 - step : step;
        Path path;
        prompts_path(prompts, prompt, &path);
        builder.own_first = builder.count;
        for (int32_t level = 0; level < path.levels; level++) {
            int32_t visit = top[path.chain[level]], end = path.end[level], covered = 0, spare = 0;
            for (; visit && visits[visit].end <= end; visit = visits[visit].below) {
                add_use(&builder, visits[visit].user, covered = visits[visit].end);
                spare = visit;
            }
            if (visit && covered < end) add_use(&builder, visits[visit].user, end);
            if (!spare) spare = visit_count++;
            visits[spare] = (Visit){prompt, end, visit};
            top[path.chain[level]] = spare;
        }
        builder.uses.first[prompt + 1] = builder.count - builder.own_first;
    }
    call_free(call, visits);
    call_free(call, top);
    put_in_prompt_order(&builder.uses, prompts->count, builder.count, backward);
    return builder.uses;
}

void routine_find_uses(Call *call) {
    Prompts prompts = prompts_read(call);
    Uses uses = prompts_find_uses(call, &prompts, call_integer(call, "backward", 0, 1));
    call_return_i64(call, "first", uses.first, (int64_t)prompts.count + 1);
    call_return_i32(call, "end", uses.end, uses.first[prompts.count]);
    call_return_i32(call, "user", uses.user, uses.first[prompts.count]);
}
