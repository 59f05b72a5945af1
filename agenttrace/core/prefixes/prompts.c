#include "prefixes/prompts.h"

Prompts prompts_read(Call *call) {
    int32_t count = call_length(call, "blocks"), chain_count = call_length(call, "chain_parent");
    const int32_t *parent = call_i32(call, "chain_parent", chain_count, -1, chain_count - 1);
    const int32_t *start = call_i32(call, "chain_start", chain_count, 0, INT32_MAX);
    Chain *chains = call_alloc(call, chain_count, sizeof(Chain));
    for (int32_t chain = 0; chain < chain_count; chain++) {
        int32_t above = parent[chain];
        bool hangs_well = above < 0 ? start[chain] == 0
                                    : above < chain && start[chain] > start[above] &&
                                          chains[above].level + 1 < MAX_LEVELS;
        if (!hangs_well) call_fail(call, "chain %d does not hang from an earlier chain", chain);
        chains[chain] = (Chain){above, start[chain], above < 0 ? 0 : chains[above].level + 1};
    }
    const int32_t *blocks = call_i32(call, "blocks", count, 0, INT32_MAX);
    const int32_t *last_chain = call_i32(call, "chain", count, -1, chain_count - 1);
    for (int32_t i = 0; i < count; i++)
        if (last_chain[i] < 0 ? blocks[i] != 0 : blocks[i] <= start[last_chain[i]])
            call_fail(call, "prompt %d does not end on its chain", i);
    return (Prompts){count, blocks, last_chain, chain_count, chains};
}

/* Takes a tree whose nodes come after their parents; a node is the blocks from its parent's
 * depth to its own. Each node continues into its largest subtree. */
void routine_find_chains(Call *call) {
    int32_t nodes = call_length(call, "parent");
    const int32_t *parent = call_i32(call, "parent", nodes, -1, nodes - 1);
    const int32_t *depth = call_i32(call, "depth", nodes, 1, INT32_MAX);
    int32_t *size = call_alloc(call, nodes, sizeof(int32_t));
    int32_t *heaviest = call_alloc(call, nodes, sizeof(int32_t)); /* 0 is nobody's child */
    for (int32_t node = nodes - 1; node >= 0; node--) {
        int32_t above = parent[node];
        if (above >= node) call_fail(call, "node %d comes before its parent", node);
        size[node]++;
        if (above < 0) continue;
        size[above] += size[node];
        if (!heaviest[above] || size[node] > size[heaviest[above]]) heaviest[above] = node;
    }
    int32_t *chain = call_result_i32(call, "chain", nodes);
    int32_t *chain_parent = call_alloc(call, nodes, sizeof(int32_t));
    int32_t *chain_start = call_alloc(call, nodes, sizeof(int32_t));
    int32_t chains = 0;
    for (int32_t node = 0; node < nodes; node++) {
        int32_t above = parent[node];
        if (above >= 0 && heaviest[above] == node) {
            chain[node] = chain[above];
            continue;
        }
        chain_parent[chains] = above < 0 ? -1 : chain[above];
        chain_start[chains] = above < 0 ? 0 : depth[above];
        chain[node] = chains++;
    }
    call_return_i32(call, "chain_parent", chain_parent, chains);
    call_return_i32(call, "chain_start", chain_start, chains);
}
