/* Prompts as paths in a forest of blocks.
 *
 * The forest is cut into chains by heavy-path decomposition, so that any prompt crosses at most
 * MAX_LEVELS of them however long its session. A block is a chain and a depth. The cut depends on
 * the whole trace, future included: it only names blocks, and must never shape a decision. */
#ifndef AGENTTRACE_PROMPTS_H
#define AGENTTRACE_PROMPTS_H

#include "binding/call.h"

#define MAX_LEVELS 32

typedef struct {
    int32_t parent; /* -1 for a root */
    int32_t start;  /* depth of the first block */
    int32_t level;  /* chains above this one */
} Chain;

typedef struct {
    int32_t count;
    const int32_t *blocks;
    const int32_t *last_chain; /* -1 for an empty prompt */
    int32_t chain_count;
    const Chain *chains;
} Prompts;

/* One prompt, root first: it follows chain[i] up to depth end[i]. */
typedef struct {
    int32_t levels;
    int32_t chain[MAX_LEVELS];
    int32_t end[MAX_LEVELS];
} Path;

/* Reads and checks "blocks", "chain", "chain_parent" and "chain_start". */
Prompts prompts_read(Call *call);

static inline void prompts_path(const Prompts *prompts, int32_t prompt, Path *path) {
    int32_t chain = prompts->last_chain[prompt], end = prompts->blocks[prompt];
    path->levels = chain < 0 ? 0 : prompts->chains[chain].level + 1;
    for (int32_t level = path->levels - 1; level >= 0; level--) {
        path->chain[level] = chain;
        path->end[level] = end;
        end = prompts->chains[chain].start;
        chain = prompts->chains[chain].parent;
    }
}

/* For each prompt, who last used its blocks: entries first[p] to first[p + 1], shallowest first.
 * Blocks deeper than its last entry had no earlier user. */
typedef struct {
    int64_t *first;
    int32_t *end;  /* the entry covers from the previous entry's end up to this depth */
    int32_t *user; /* the prompt that last used these blocks */
} Uses;

/* `backward` walks from the last prompt to the first, so that `user` is the next user. */
Uses prompts_find_uses(Call *call, const Prompts *prompts, bool backward);

#endif
