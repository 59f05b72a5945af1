/* How long an engine's step takes. */
#ifndef AGENTTRACE_CLUSTER_COST_H
#define AGENTTRACE_CLUSTER_COST_H

/* A step takes step_s + token_s x its tokens + attention_s x the pairs of tokens that its prefills
 * attend over + kv_read_s x the context tokens of its decodes. */
typedef struct {
    double step_s, token_s, attention_s, kv_read_s;
} Cost;

/* The arithmetic of computing tokens `from` to `to` of one prompt. */
static inline double compute_s(const Cost *cost, double from, double to) {
    return (to - from) * (cost->token_s + cost->attention_s * (from + to) / 2);
}

#endif
