#include "base/map.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 64,
    /* Sparse, since a second probe on the span path is a mispredicted branch. */
    SLOTS_PER_KEY = 3
};

static hl_map_slot *slot_for(const hl_map *map, uint64_t key)
{
    size_t at = key & map->mask;
    while (map->slots[at].key && map->slots[at].key != key)
        at = (at + 1) & map->mask;
    return &map->slots[at];
}

bool hl_map_reserve(hl_map *map)
{
    size_t capacity = map->slots ? map->mask + 1 : 0;
    if ((map->count + 1) * SLOTS_PER_KEY <= capacity)
        return true;

    size_t larger_capacity = capacity ? capacity * 2 : FIRST_CAPACITY;
    hl_map larger = {calloc(larger_capacity, sizeof(hl_map_slot)), larger_capacity - 1, map->count};
    if (!larger.slots)
        return false;
    for (size_t at = 0; at < capacity; at++)
        if (map->slots[at].key)
            *slot_for(&larger, map->slots[at].key) = map->slots[at];
    free(map->slots);
    *map = larger;
    return true;
}

bool hl_map_put(hl_map *map, uint64_t key, uint64_t value)
{
    if (!hl_map_reserve(map))
        return false;
    hl_map_slot *slot = slot_for(map, key);
    map->count += !slot->key;
    *slot = (hl_map_slot){key, value};
    return true;
}

void hl_map_remove(hl_map *map, uint64_t key)
{
    if (!hl_map_get(map, key))
        return;

    /* Later keys of the same run move up, so that no lookup stops short at the hole. */
    size_t hole = (size_t)(slot_for(map, key) - map->slots);
    for (size_t at = (hole + 1) & map->mask; map->slots[at].key; at = (at + 1) & map->mask) {
        size_t from_home = (at - map->slots[at].key) & map->mask;
        if (from_home >= ((at - hole) & map->mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole] = (hl_map_slot){0, 0};
    map->count--;
}

void hl_map_free(hl_map *map)
{
    free(map->slots);
    *map = (hl_map){0};
}
