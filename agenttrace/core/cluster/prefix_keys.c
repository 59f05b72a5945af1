#include "cluster/prefix_keys.h"

static PrefixKey *place_of(const PrefixKeys *keys, int32_t chain, int32_t depth) {
    for (uint64_t at = mix_bits((uint64_t)(uint32_t)chain << 32 | (uint32_t)depth);; at++) {
        PrefixKey *place = &keys->table[at & (uint64_t)(keys->room - 1)];
        if (!place->key || (place->chain == chain && place->depth == depth)) return place;
    }
}

static void grow(Cluster *cluster, PrefixKeys *keys) {
    PrefixKeys old = *keys;
    keys->room = MAX(256, 4 * old.room);
    ALLOCATE(cluster, keys->table, keys->room);
    for (int64_t i = 0; i < old.room; i++)
        if (old.table[i].key)
            *place_of(keys, old.table[i].chain, old.table[i].depth) = old.table[i];
    if (old.table) call_free(cluster->call, old.table);
}

PrefixKey prefix_key(Cluster *cluster, PrefixKeys *keys, const Job *job, double tokens) {
    int32_t depth = (int32_t)fmin(ceil(tokens / cluster->block_size), job->prompt_blocks);
    int32_t chain = cluster->prompts.last_chain[job->request];
    while (chain >= 0 && cluster->prompts.chains[chain].start >= depth)
        chain = cluster->prompts.chains[chain].parent;
    if (2 * (int64_t)keys->count >= keys->room) grow(cluster, keys);
    PrefixKey *place = place_of(keys, chain, depth);
    if (!place->key) *place = (PrefixKey){chain, depth, ++keys->count, 0};
    place->uses++;
    return *place;
}
