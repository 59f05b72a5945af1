#include "cluster/returns.h"

Returns returns_read(Cluster *cluster) {
    Call *call = cluster->call;
    int32_t bins = call_length(call, "idle_edges_s");
    const double *edges_s = call_f64(call, "idle_edges_s", bins);
    for (int32_t bin = 0; bin < MAX(bins, 1); bin++)
        if (!bins || !(edges_s[bin] > (bin ? edges_s[bin - 1] : 0)))
            call_fail(call, "idle_edges_s must rise from above 0");
    return (Returns){bins, edges_s,
                     call_f32(call, "still_away", (int64_t)cluster->prompts.count * bins)};
}

static double start_s(const Returns *returns, int32_t bin) {
    return bin ? returns->edges_s[bin - 1] : 0;
}

/* Stops looking once the index is known to reach `enough`. */
static double index_from(const Returns *returns, int32_t request, int32_t first_bin,
                         double enough) {
    const float *away = &returns->still_away[(int64_t)request * returns->bins];
    double at_first = first_bin ? away[first_bin - 1] : 1, before = at_first, held_s = 0, best = 0;
    for (int32_t bin = first_bin; bin < returns->bins && best < enough; before = away[bin++]) {
        held_s += (before + away[bin]) / 2 * (returns->edges_s[bin] - start_s(returns, bin));
        if (at_first - away[bin] > best * held_s) best = (at_first - away[bin]) / held_s;
        if (at_first <= best * held_s) break;
    }
    return best;
}

double returns_rate(const Cluster *cluster, const Returns *returns, const Thread *thread) {
    if (thread->last_request < 0) return 0;
    int32_t bin = 0;
    while (bin < returns->bins && returns->edges_s[bin] <= cluster->now_s - thread->idle_since_s)
        bin++;
    return index_from(returns, thread->last_request, bin, INFINITY);
}

double returns_time_above(const Returns *returns, int32_t request, double rate) {
    int32_t bin = 0;
    while (bin < returns->bins && index_from(returns, request, bin, rate) >= rate) bin++;
    return start_s(returns, bin);
}
