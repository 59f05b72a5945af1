#include "cluster/tournament.h"

#include <math.h>

/* The matches above one that has been called off are called off too, so the walk can stop there. */
static void call_off(Tournament *self, int32_t match) {
    for (; match && self->matches[match].until_s > -INFINITY; match /= 2)
        self->matches[match].until_s = -INFINITY;
}

static void add_leaves(Call *call, Tournament *self) {
    int32_t old = self->leaves;
    self->leaves = MAX(2, 2 * old);
    self->matches = call_grow(call, self->matches, 2 * (int64_t)self->leaves, sizeof(Match));
    self->free_leaves = call_grow(call, self->free_leaves, self->leaves, sizeof(int32_t));
    for (int32_t leaf = 0; leaf < self->leaves; leaf++) {
        Contender *contender = leaf < old ? self->matches[old + leaf].winner : NULL;
        self->matches[self->leaves + leaf] = (Match){contender, -INFINITY};
        if (!contender) self->free_leaves[self->free_count++] = leaf;
    }
    for (int32_t match = 1; match < self->leaves; match++)
        self->matches[match] = (Match){NULL, -INFINITY};
}

void tournament_add(Call *call, Tournament *self, Contender *contender) {
    if (!self->free_count) add_leaves(call, self);
    contender->leaf = self->free_leaves[--self->free_count];
    self->matches[self->leaves + contender->leaf].winner = contender;
    call_off(self, self->leaves + contender->leaf);
}

void tournament_remove(Tournament *self, Contender *contender) {
    self->free_leaves[self->free_count++] = contender->leaf;
    self->matches[self->leaves + contender->leaf].winner = NULL;
    call_off(self, self->leaves + contender->leaf);
}

void tournament_expire(Tournament *self, Contender *contender) {
    contender->drift.until_s = -INFINITY;
    call_off(self, self->leaves + contender->leaf);
}

static double rank_at(const Contender *contender, double now_s) {
    return contender->rank + contender->drift.per_s * (now_s - contender->ranked_s);
}

static Match play(Match left, Match right, double now_s) {
    double until_s = MIN(left.until_s, right.until_s);
    Contender *a = left.winner, *b = right.winner;
    if (!a || !b) return (Match){a ? a : b, until_s};
    double a_rank = rank_at(a, now_s), b_rank = rank_at(b, now_s);
    bool a_wins = a_rank < b_rank || (a_rank == b_rank && a->order < b->order);
    double closing_per_s = (a->drift.per_s - b->drift.per_s) * (a_wins ? 1 : -1);
    if (closing_per_s > 0) until_s = fmin(until_s, now_s + fabs(a_rank - b_rank) / closing_per_s);
    return (Match){a_wins ? a : b, until_s};
}

static Match result(Tournament *self, int32_t index, double now_s, Rerank *rerank, void *context) {
    Match *match = &self->matches[index];
    if (match->until_s > now_s) return *match;
    if (index < self->leaves) {
        Match left = result(self, 2 * index, now_s, rerank, context);
        return *match = play(left, result(self, 2 * index + 1, now_s, rerank, context), now_s);
    }
    if (match->winner && match->winner->drift.until_s <= now_s) rerank(context, match->winner);
    match->until_s = match->winner ? fmax(now_s, match->winner->drift.until_s) : INFINITY;
    return *match;
}

Contender *tournament_winner(Tournament *self, double now_s, Rerank *rerank, void *context) {
    return result(self, 1, now_s, rerank, context).winner;
}
