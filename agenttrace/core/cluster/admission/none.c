/* Every request is let in. */
#include "cluster/rule.h"

const Rule admission_none = {0};
