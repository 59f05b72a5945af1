/* SAL (arXiv 2410.17840): the steps until a request would start, whether it waits for memory or
 * for the prefills ahead. It knows nothing of prefix caches.
 *
 * The rate at which memory frees is ours, and there is no polling delay. */
#include "cluster/routing.h"

static double cost(Cluster *cluster, Self *self, const Job *job, Replica *replica) {
    /* A running request generates a mean output, and then frees its whole sequence. */
    double outputs = (double)cluster->finished_output_tokens;
    double sequences = (double)cluster->finished_input_tokens + outputs;
    double steps_per_token = (sequences ? outputs / sequences : 1) / MAX(1, replica->running_count);
    double memory_steps = steps_per_token * (job->input_tokens - free_tokens(cluster, replica));
    double prefill_steps =
        (double)(replica->prefill_tokens + job->input_tokens) / replica->step_tokens;
    return MAX(memory_steps, prefill_steps);
}

const Rule router_sal = {.cost = cost};
