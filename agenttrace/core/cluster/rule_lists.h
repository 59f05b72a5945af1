/* ENTRY(name) for every rule, with KIND set. The build writes each list from its folder. */
#define KIND router
#include "router_list.h"
#undef KIND
#define KIND queue
#include "queue_list.h"
#undef KIND
#define KIND admission
#include "admission_list.h"
#undef KIND
#define KIND prefetch
#include "prefetch_list.h"
#undef KIND
