/* PPD (arXiv 2603.13358): a later turn that adds little is prefilled on the decoder that has its
 * context; any other goes through a prefill replica, and then back to that decoder.
 *
 * A threshold of new tokens stands in for its profiled table. */
#include "cluster/routing.h"

struct Self {
    double append_tokens;
};

static Replica *route(Cluster *cluster, Self *self, Job *job, Pool pool) {
    Replica *decoder = job->decoder = last_decoder(cluster, job);
    if (decoder &&
        job->input_tokens - reachable_tokens(cluster, job, decoder) < self->append_tokens)
        return decoder;
    return soonest(cluster, job, pool);
}

const Rule router_ppd = {STATE_WITH(PARAMETER(append_tokens)), .route = route};
