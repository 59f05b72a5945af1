/* First come, first served. */
#include "cluster/rule.h"

const Rule queue_fcfs = {0};
