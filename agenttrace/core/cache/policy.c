#include "cache/policy.h"

#include <stdio.h>
#include <string.h>

const Policy *policy_find(Call *call, const char *wanted) {
#define ENTRY(name)                                                                                \
    if (strcmp(wanted, #name) == 0) return &policy_##name;
#include "policy_list.h"
#undef ENTRY
    call_fail(call, "the core has no policy called %s", wanted);
}

double policy_parameter(Cache *cache, const char *name, double lowest, double highest) {
    char argument[64];
    snprintf(argument, sizeof argument, "policy_%s", name);
    double value = call_number(cache->call, argument);
    if (!(value >= lowest && value <= highest))
        call_fail(cache->call, "%s is %g, outside %g to %g", argument, value, lowest, highest);
    return value;
}

bool policy_always_merge(void *self, Run *upper, Run *lower) {
    (void)self, (void)upper, (void)lower;
    return true;
}
