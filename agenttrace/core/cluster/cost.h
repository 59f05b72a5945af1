/* How long an engine's step takes. hardware/cost.py explains each term, and holds the same formula
 * for calibration. While a batch only decodes, each step is longer than the last by a constant,
 * which is what lets the engine take a run of them in closed form. */
#ifndef AGENTTRACE_CLUSTER_COST_H
#define AGENTTRACE_CLUSTER_COST_H

#include <math.h>

typedef struct {
    double step_s, token_s, attention_s, decode_s, kv_read_s, prompt_token_s;
    double expert_s, expert_share;
    /* Under speculation a real step verifies draft_tokens more for each decode, and yields several
     * tokens. A simulated step yields one, so it stands for steps_per_token of a real one. */
    double draft_tokens, steps_per_token;
} Cost;

typedef struct {
    double decodes, context_tokens; /* the requests that decode, and all that they hold */
    double prefill_tokens, prefill_s; /* the chunks of prompts, and their compute_s */
} Batch;

/* The arithmetic of computing tokens `from` to `to` of one prompt. */
static inline double compute_s(const Cost *cost, double from, double to) {
    return (to - from) * (cost->token_s + cost->attention_s * (from + to) / 2);
}

/* Reading the weights that this many tokens need. Each picks its experts independently. */
static inline double weights_s(const Cost *cost, double tokens) {
    if (cost->expert_s == 0) return cost->step_s;
    return cost->step_s + cost->expert_s * (1 - pow(1 - cost->expert_share, tokens));
}

static inline double batch_s(const Cost *cost, Batch batch) {
    double verified = batch.decodes * (1 + cost->draft_tokens);
    double decoding_s = batch.decodes * (cost->decode_s + cost->draft_tokens * cost->token_s) +
                        cost->kv_read_s * batch.context_tokens;
    double whole_s = weights_s(cost, verified + batch.prefill_tokens) + batch.prefill_s + decoding_s;
    if (batch.decodes == 0 || cost->steps_per_token == 1) return whole_s;
    /* Speculation shortens the decodes' part of the step, and leaves the prefills' as it is. */
    return whole_s - (1 - cost->steps_per_token) * (weights_s(cost, verified) + decoding_s);
}

/* How much longer each step of that many decodes is than the one before. */
static inline double step_growth_s(const Cost *cost, double decodes) {
    return cost->steps_per_token * cost->kv_read_s * decodes;
}

#endif
