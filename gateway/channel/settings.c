#include "channel/settings.h"

/* Both ends are one binary, so plain structures cross as they lie in memory. */

void networks_write(struct networks networks, struct buffer *out)
{
    buffer_add_blob(out, slice_make(networks.items, networks.count * sizeof(struct network)), 4);
}

struct networks networks_read(struct cursor *in, struct arena *arena)
{
    struct cursor items = cursor_over(cursor_blob(in, 4));
    struct networks networks = {.count = items.rest.len / sizeof(struct network)};
    networks.items = ARENA_NEW(arena, struct network, networks.count);
    cursor_copy(&items, networks.items, networks.count * sizeof(struct network));
    in->failed |= !cursor_finished(&items);
    return networks;
}

static void proxy_write(const struct proxy *proxy, struct buffer *out)
{
    buffer_add_blob(out, proxy->host, 1);
    buffer_add_number(out, proxy->port, 2);
    buffer_add_number(out, proxy->by_address, 1);
    buffer_add_number(out, proxy->exception_count, 3);
    for (size_t i = 0; i < proxy->exception_count; i++) {
        buffer_add_number(out, proxy->exceptions[i].scheme, 1);
        buffer_add_number(out, proxy->exceptions[i].wildcard, 1);
        buffer_add_blob(out, proxy->exceptions[i].name, 1);
        buffer_add_number(out, proxy->exceptions[i].port, 2);
    }
}

static void proxy_read(struct proxy *proxy, struct cursor *in, struct arena *arena)
{
    proxy->host = arena_copy(arena, cursor_blob(in, 1));
    proxy->port = (uint16_t)cursor_number(in, 2);
    proxy->by_address = cursor_number(in, 1);
    proxy->exception_count = cursor_number(in, 3);
    proxy->exceptions = ARENA_NEW(arena, struct host_pattern, proxy->exception_count);
    for (size_t i = 0; i < proxy->exception_count; i++) {
        proxy->exceptions[i].scheme = (enum scheme)cursor_number(in, 1);
        proxy->exceptions[i].wildcard = (enum wildcard)cursor_number(in, 1);
        proxy->exceptions[i].name = arena_copy(arena, cursor_blob(in, 1));
        proxy->exceptions[i].port = (uint16_t)cursor_number(in, 2);
    }
}

void settings_write(const struct settings *settings, struct buffer *out)
{
    buffer_add_number(out, settings->bridge_index, 4);
    buffer_add_number(out, settings->descriptors_max, 4);
    buffer_add_number(out, settings->timeout_ms, 8);
    buffer_add(out, slice_make(&settings->pool, sizeof settings->pool));
    buffer_add_number(out, settings->control_port, 2);
    buffer_add(out, slice_make(&settings->dhcp, sizeof settings->dhcp));
    buffer_add(out, slice_make(settings->resolvers, sizeof settings->resolvers));
    buffer_add_number(out, settings->resolver_count, 1);
    proxy_write(&settings->proxy, out);
    buffer_add_blob(out, settings->roots, 4);
}

void settings_read(struct settings *settings, struct cursor *in, struct arena *arena)
{
    settings->bridge_index = (uint32_t)cursor_number(in, 4);
    settings->descriptors_max = (uint32_t)cursor_number(in, 4);
    settings->timeout_ms = cursor_number(in, 8);
    cursor_copy(in, &settings->pool, sizeof settings->pool);
    settings->control_port = (uint16_t)cursor_number(in, 2);
    cursor_copy(in, &settings->dhcp, sizeof settings->dhcp);
    cursor_copy(in, settings->resolvers, sizeof settings->resolvers);
    settings->resolver_count = cursor_number(in, 1);
    proxy_read(&settings->proxy, in, arena);
    settings->roots = cursor_blob(in, 4);
    in->failed |= settings->resolver_count == 0 || settings->resolver_count > RESOLVERS_MAX;
}
