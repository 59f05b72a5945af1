#include "cluster/rule.h"

#include <stdio.h>
#include <string.h>

/* Each list is expanded twice: to declare its rules, and to search them. */
#define ENTRY(name) RULE(KIND, name)
#define RULE(kind, name) EXPAND(kind, name)

#define EXPAND(kind, name) extern const Rule kind##_##name;
#include "cluster/rule_lists.h"
#undef EXPAND

static const Rule *find_rule(Call *call, const char *wanted_kind, const char *wanted) {
#define EXPAND(kind, name)                                                                         \
    if (strcmp(wanted_kind, #kind) == 0 && strcmp(wanted, #name) == 0) return &kind##_##name;
#include "cluster/rule_lists.h"
    call_fail(call, "the core has no %s called %s", wanted_kind, wanted);
}

void rules_create(Cluster *cluster) {
    static const char *const kinds[RULE_KINDS] = {"router", "queue", "admission", "prefetch"};
    Call *call = cluster->call;
    for (int kind = 0; kind < RULE_KINDS; kind++) {
        const Rule *rule = find_rule(call, kinds[kind], call_text(call, kinds[kind]));
        Self *self = call_alloc(call, 1, rule->state_bytes);
        for (const Parameter *each = rule->parameters; each && each->name; each++) {
            char name[64];
            snprintf(name, sizeof name, "%s_%s", kinds[kind], each->name);
            double value = call_number(call, name);
            if (!isfinite(value)) call_fail(call, "%s is not finite", name);
            memcpy((char *)self + each->offset, &value, sizeof value);
        }
        cluster->rules[kind] = (ActiveRule){.rule = rule, .self = self};
        if (rule->create) rule->create(cluster, self);
    }
}

const double *request_column(Cluster *cluster, const char *name) {
    const double *values = call_f64(cluster->call, name, cluster->prompts.count);
    for (int32_t i = 0; i < cluster->prompts.count; i++)
        if (!(values[i] >= 0 && values[i] < INFINITY))
            call_fail(cluster->call, "%s has a negative or unknown value", name);
    return values;
}

/* SplitMix64's finalizer. */
uint64_t mix_bits(uint64_t value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9u;
    value = (value ^ value >> 27) * 0x94D049BB133111EBu;
    return value ^ value >> 31;
}

double random_share(Cluster *cluster) {
    uint64_t state = mix_bits(cluster->seed) + ++cluster->draws * 0x9E3779B97F4A7C15u;
    return (double)(mix_bits(state) >> 11) * 0x1p-53;
}
