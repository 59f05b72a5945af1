/* How long an engine's step takes. hardware/cost.py explains each term, and holds the same formula
 * for calibration. While a batch only decodes, each step is longer than the last by a constant,
 * which is what lets the engine take a run of them in closed form. */
#ifndef AGENTTRACE_CLUSTER_COST_H
#define AGENTTRACE_CLUSTER_COST_H

#include <math.h>
#include <stdbool.h>

enum { GRAPH_TOKENS = 512 };
static const double UNEVEN_READS = 1.4375;

typedef struct {
    double step_s, token_s, attention_s, decode_s, kv_read_s, prompt_token_s;
    double expert_s, expert_share, prefix_token_s, launch_s, attention_slots, even_decodes;
    double shared_token_s; /* the part of token_s that all data-parallel ranks spend together */
    /* Under speculation a real step verifies draft_tokens more for each decode, and yields several
     * tokens. A simulated step yields one, so it stands for steps_per_token of a real one. */
    double draft_tokens, steps_per_token;
} Cost;

typedef struct {
    /* The requests that decode, all that they hold, and the most that one of them holds. */
    double decodes, context_tokens, longest_tokens;
    double prefill_tokens, prefill_s; /* the chunks of prompts, and their chunk_s */
} Batch;

/* The arithmetic of computing tokens `from` to `to` of one prompt. */
static inline double compute_s(const Cost *cost, double from, double to) {
    return (to - from) * (cost->token_s + cost->attention_s * (from + to) / 2);
}

/* The work on tokens `from` to `to` of one prompt in one step, and on those before them. */
static inline double chunk_s(const Cost *cost, double from, double to) {
    return compute_s(cost, from, to) + cost->prefix_token_s * from;
}

/* How many contexts as long as its longest a batch pays for, unless its own add up to more. */
static inline double padded_width(const Cost *cost, double decodes) {
    if (cost->attention_slots == 0 || decodes == 0) return 0;
    double padded = decodes > 4 ? 8 * ceil(decodes / 8) : decodes == 3 ? 4 : decodes;
    return cost->attention_slots / fmax(1, floor(cost->attention_slots / padded));
}

/* Reading one token's KV, in a batch of this many decodes. */
static inline double read_s(const Cost *cost, double decodes) {
    bool is_uneven = cost->even_decodes > 0 && decodes > cost->even_decodes;
    return is_uneven ? UNEVEN_READS * cost->kv_read_s : cost->kv_read_s;
}

/* Reading the weights that this many tokens need. Each picks its experts independently. */
static inline double weights_s(const Cost *cost, double tokens) {
    if (cost->expert_s == 0) return cost->step_s;
    return cost->step_s + cost->expert_s * (1 - pow(1 - cost->expert_share, tokens));
}

static inline double batch_s(const Cost *cost, Batch batch) {
    double verified = batch.decodes * (1 + cost->draft_tokens);
    double padded_tokens = padded_width(cost, batch.decodes) * batch.longest_tokens;
    double decoding_s = batch.decodes * (cost->decode_s + cost->draft_tokens * cost->token_s) +
                        read_s(cost, batch.decodes) * fmax(batch.context_tokens, padded_tokens);
    double whole_s =
        weights_s(cost, verified + batch.prefill_tokens) + batch.prefill_s + decoding_s;
    if (batch.prefill_tokens > GRAPH_TOKENS) whole_s = fmax(whole_s, cost->launch_s);
    if (batch.decodes == 0 || cost->steps_per_token == 1) return whole_s;
    /* Speculation shortens the decodes' part of the step, and leaves the prefills' as it is. */
    return whole_s - (1 - cost->steps_per_token) * (weights_s(cost, verified) + decoding_s);
}

/* Each of a batch's next `steps` steps is `each_s` longer than the one before. */
typedef struct {
    double each_s, steps;
} Growth;

static inline Growth step_growth(const Cost *cost, Batch batch) {
    double token_s = cost->steps_per_token * read_s(cost, batch.decodes);
    double width = padded_width(cost, batch.decodes);
    double padding_tokens = width * batch.longest_tokens - batch.context_tokens;
    if (padding_tokens <= 0 && width <= batch.decodes)
        return (Growth){token_s * batch.decodes, INFINITY};
    /* With more decodes than slots, their contexts in time outgrow the padding. */
    double gain = batch.decodes - width;
    return (Growth){token_s * width, gain > 0 ? 1 + floor(padding_tokens / gain) : INFINITY};
}

#endif
