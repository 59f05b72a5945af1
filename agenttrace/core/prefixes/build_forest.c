/* Turns prompts, given as block ids, into a forest of segments.
 *
 * A segment is the blocks that one prompt was the first to have. A prompt is then two numbers: the
 * segment of its last block, and its length. Blocks are equal when their ids and all ids before
 * them are, so ids need not be chained hashes. With "last_runs_are_new", no other prompt lists the
 * ids of a prompt's last run, which then need no search. */
#include "binding/call.h"

/* Consecutive ids within a segment. Other stretches may branch off at any depth. */
typedef struct {
    uint64_t first_id;
    int32_t parent; /* a stretch, or -1 - scope for a root */
    int32_t start, end;
    int32_t segment;
} Stretch;

typedef struct {
    Stretch *stretches;
    int32_t count;
    int32_t *slots; /* open addressing on (parent, start, first_id); a stretch's index + 1 */
    uint64_t slot_mask;
} Trie;

static int32_t *find_slot(Trie *trie, int32_t parent, int32_t depth, uint64_t id) {
    uint64_t hash = ((uint64_t)(uint32_t)parent << 32 | (uint32_t)depth) * 0x9E3779B97F4A7C15u;
    hash = ((hash ^ hash >> 32) + id) * 0xD6E8FEB86659FD93u;
    for (hash ^= hash >> 32;; hash++) {
        int32_t *slot = &trie->slots[hash & trie->slot_mask];
        if (!*slot) return slot;
        Stretch *found = &trie->stretches[*slot - 1];
        if (found->parent == parent && found->start == depth && found->first_id == id) return slot;
    }
}

void routine_build_forest(Call *call) {
    int32_t prompts = call_length(call, "scope");
    int32_t run_count = call_length(call, "runs") / 2;
    const int32_t *scope = call_i32(call, "scope", prompts, 0, INT32_MAX - 1);
    const int32_t *base = call_i32(call, "base", prompts, -1, prompts - 1);
    const int32_t *kept = call_i32(call, "kept_blocks", prompts, 0, INT32_MAX);
    const int32_t *runs_of = call_i32(call, "run_count", prompts, 0, run_count);
    const int64_t *runs = call_i64(call, "runs", 2 * (int64_t)run_count, INT64_MIN, INT64_MAX);

    int32_t *prompt_segment = call_result_i32(call, "segment", prompts);
    int32_t *prompt_blocks = call_result_i32(call, "blocks", prompts);
    int32_t *segment_parent = call_alloc(call, prompts, sizeof(int32_t));
    int32_t *segment_start = call_alloc(call, prompts, sizeof(int32_t));
    int32_t *last_stretch = call_alloc(call, prompts, sizeof(int32_t));
    int32_t segments = 0, next_run = 0;

    bool last_runs_are_new = call_integer(call, "last_runs_are_new", 0, 1);
    int64_t slots = 2, searched_runs = run_count;
    for (int32_t prompt = 0; last_runs_are_new && prompt < prompts; prompt++)
        searched_runs -= runs_of[prompt] > 0;
    while (slots < 2 * searched_runs) slots *= 2;
    Trie trie = {call_alloc(call, run_count, sizeof(Stretch)), 0,
                 call_alloc(call, slots, sizeof(int32_t)), (uint64_t)slots - 1};

    for (int32_t prompt = 0; prompt < prompts; prompt++) {
        if (prompt % POLL_INTERVAL == POLL_INTERVAL - 1) call_poll(call);
        int32_t at = -1 - scope[prompt], depth = kept[prompt], own_segment = -1;
        if (depth > 0) {
            if (base[prompt] < 0 || base[prompt] >= prompt || prompt_blocks[base[prompt]] < depth)
                call_fail(call, "prompt %d keeps blocks that no earlier prompt has", prompt);
            at = last_stretch[base[prompt]];
            while (trie.stretches[at].start >= depth) at = trie.stretches[at].parent;
        }
        if (runs_of[prompt] > run_count - next_run) call_fail(call, "runs is too short");
        for (int32_t i = 0; i < runs_of[prompt]; i++, next_run++) {
            uint64_t id = (uint64_t)runs[2 * (int64_t)next_run];
            int64_t length = runs[2 * (int64_t)next_run + 1];
            if (length < 0 || length >= INT32_MAX - depth)
                call_fail(call, "prompt %d has an impossible length", prompt);
            for (int32_t end = depth + (int32_t)length; depth < end;) {
                Stretch *here = at < 0 ? NULL : &trie.stretches[at];
                if (here && depth < here->end &&
                    here->first_id + (uint64_t)(depth - here->start) == id) {
                    int32_t step = MIN(end, here->end) - depth;
                    depth += step;
                    id += (uint64_t)step;
                    continue;
                }
                bool is_new = last_runs_are_new && i == runs_of[prompt] - 1;
                int32_t unlisted = 0, *slot = is_new ? &unlisted : find_slot(&trie, at, depth, id);
                if (!*slot) {
                    if (own_segment < 0) {
                        own_segment = segments++;
                        segment_parent[own_segment] = here ? here->segment : -1;
                        segment_start[own_segment] = depth;
                    }
                    trie.stretches[trie.count] = (Stretch){id, at, depth, end, own_segment};
                    *slot = ++trie.count;
                }
                at = *slot - 1;
            }
        }
        last_stretch[prompt] = at;
        prompt_segment[prompt] = at < 0 ? -1 : trie.stretches[at].segment;
        prompt_blocks[prompt] = depth;
    }
    call_return_i32(call, "segment_parent", segment_parent, segments);
    call_return_i32(call, "segment_start", segment_start, segments);
}
