#include "cache/extras.h"

Extra *extra_add(Cache *cache, int64_t blocks, Extra **holder) {
    Extra *extra;
    if (list_is_empty(&cache->spare_extras)) {
        extra = call_alloc(cache->call, 1, sizeof(Extra));
    } else {
        extra = LIST_ITEM(cache->spare_extras.next, Extra, link);
        list_remove(&extra->link);
    }
    *extra = (Extra){.holder = holder, .blocks = blocks, .last_use_order = cache->releases};
    if (holder) *holder = extra;
    list_append(&cache->aging_extras, &extra->link);
    cache->extra_blocks += blocks;
    return extra;
}

void extra_remove(Cache *cache, Extra *extra) {
    if (extra->holder) *extra->holder = NULL;
    cache->extra_blocks -= extra->blocks;
    list_remove(&extra->link);
    list_append(&cache->spare_extras, &extra->link);
}

static int64_t order_of(const Link *link) { return LIST_ITEM(link, Extra, link)->last_use_order; }

/* Its place is sought from both ends, since it is most often among the newest or the oldest. */
void extra_age_from(Cache *cache, Extra *extra, int64_t order) {
    extra->last_use_order = order;
    list_remove(&extra->link);
    Link *ends = &cache->aging_extras, *from_newest = ends, *from_oldest = ends->next;
    while (from_newest->previous != ends && order_of(from_newest->previous) > order) {
        if (order_of(from_oldest) > order) {
            from_newest = from_oldest;
            break;
        }
        from_newest = from_newest->previous, from_oldest = from_oldest->next;
    }
    list_append(from_newest, &extra->link);
}

bool extras_evict(Cache *cache, int64_t order, int64_t blocks) {
    if (list_is_empty(&cache->aging_extras)) return false;
    Extra *oldest = LIST_ITEM(cache->aging_extras.next, Extra, link);
    if (oldest->last_use_order > order) return false;
    cache->latest_victim_order = MAX(cache->latest_victim_order, oldest->last_use_order);
    if (oldest->is_checkpoint || oldest->blocks <= blocks) {
        extra_remove(cache, oldest);
    } else {
        oldest->blocks -= blocks;
        cache->extra_blocks -= blocks;
    }
    return true;
}
