/* The types that the cluster's headers point to before they are defined. */
#ifndef AGENTTRACE_CLUSTER_NAMES_H
#define AGENTTRACE_CLUSTER_NAMES_H

#include "binding/call.h"

typedef struct ActiveRule ActiveRule;
typedef struct Cluster Cluster;
typedef struct Job Job;
typedef struct Replica Replica;
typedef struct Rule Rule;
typedef struct Self Self; /* a rule's own state; each rule's file defines it */

typedef enum { ROUTER, QUEUE, ADMISSION, PREFETCH, RULE_KINDS } RuleKind;

#endif
