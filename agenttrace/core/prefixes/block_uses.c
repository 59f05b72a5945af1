/* How many blocks are in one prompt, how many in two, and so on, at a cost that follows prompts. */
#include <stdlib.h>

#include "binding/call.h"

/* `prompts` of them follow a segment as far as `depth`, and there end or branch off. */
typedef struct {
    int32_t depth, prompts;
} Exit;

static int deepest_first(const void *left, const void *right) {
    int32_t a = ((const Exit *)left)->depth, b = ((const Exit *)right)->depth;
    return (a < b) - (a > b);
}

void routine_count_block_uses(Call *call) {
    int32_t segments = call_length(call, "parent"), prompts = call_length(call, "segment");
    const int32_t *parent = call_i32(call, "parent", segments, -1, segments - 1);
    const int32_t *start = call_i32(call, "start", segments, 0, INT32_MAX);
    const int32_t *segment = call_i32(call, "segment", prompts, 0, segments - 1);
    const int32_t *blocks = call_i32(call, "blocks", prompts, 0, INT32_MAX);
    int64_t *blocks_by_uses = call_result_i64(call, "blocks_by_uses", (int64_t)prompts + 1);

    /* A counting sort of exits by segment: each is filled from its end, down to first[segment]. */
    int64_t *first = call_alloc(call, (int64_t)segments + 1, sizeof(int64_t));
    for (int32_t i = 0; i < prompts; i++) first[segment[i]]++;
    for (int32_t s = 0; s < segments; s++) {
        if (parent[s] >= s) call_fail(call, "segment %d comes before its parent", s);
        if (parent[s] >= 0) first[parent[s]]++;
    }
    for (int32_t s = 0; s < segments; s++) first[s + 1] += first[s];
    Exit *exits = call_alloc(call, first[segments], sizeof(Exit));
    for (int32_t i = 0; i < prompts; i++) exits[--first[segment[i]]] = (Exit){blocks[i], 1};

    /* Children come after their parents, so going backward finds each segment's exits complete. */
    for (int32_t s = segments - 1; s >= 0; s--) {
        if (s % POLL_INTERVAL == 0) call_poll(call);
        Exit *own = exits + first[s];
        int64_t count = first[s + 1] - first[s];
        qsort(own, (size_t)count, sizeof(Exit), deepest_first);
        int32_t uses = 0;
        for (int64_t i = 0; i < count; i++) {
            uses += own[i].prompts;
            blocks_by_uses[uses] += own[i].depth - (i + 1 < count ? own[i + 1].depth : start[s]);
        }
        if (parent[s] >= 0) exits[--first[parent[s]]] = (Exit){start[s], uses};
    }
}
