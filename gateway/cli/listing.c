#include "cli/listing.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/buffer.h"
#include "cli/terminal.h"

#define LOUD  "\033[1;33m"
#define PLAIN "\033[0m"

enum {
    IDS_IN_A_WARNING_MAX = 10
};

enum column {
    ID,
    PORT,
    VLAN,
    ADDRESS,
    STATE,
    POLICY,
    HASH,
    MODE,
    CONNECTIONS,
    BYTES_UP,
    TTL,
    COLUMNS
};

struct row {
    const char *cells[COLUMNS];
};

static const struct row headings = {
    {"ID", "PORT", "VLAN", "ADDRESS", "STATE", "POLICY", "HASH", "MODE", "CONNS", "UP", "TTL"}};

static const struct {
    const char *name, *consequence;
} loose_modes[] = {
    {"learn", "lets unlisted hosts through"},
    {"observe", "relays TLS unread to unlisted hosts too"},
};

static bool has_text(const json_t *sandbox, const char *key)
{
    return json_is_string(json_object_get(sandbox, key));
}

static const char *state_of(const json_t *sandbox)
{
    if (has_text(sandbox, "problem"))
        return "suspended";
    if (json_is_true(json_object_get(sandbox, "attached")))
        return "attached";
    return has_text(sandbox, "port") ? "waiting" : "parked";
}

static const char *time_left(const json_t *sandbox, struct arena *arena)
{
    struct tm expiry = {0};
    const char *expires = json_string_value(json_object_get(sandbox, "expires"));
    if (!expires || !strptime(expires, "%Y-%m-%dT%H:%M:%S", &expiry))
        return "-";
    long long seconds = timegm(&expiry) - time(NULL);
    if (seconds < 120)
        return arena_printf(arena, "%llds", seconds < 0 ? 0 : seconds);
    if (seconds < 3600)
        return arena_printf(arena, "%lldm", seconds / 60);
    return arena_printf(arena, "%lldh%02lldm", seconds / 3600, seconds / 60 % 60);
}

static struct row describe(const json_t *sandbox, struct arena *arena)
{
    const json_t *usage = json_object_get(sandbox, "usage");
    json_int_t vlan = json_integer_value(json_object_get(sandbox, "vlan"));
    return (struct row){{
        [ID] = terminal_member(sandbox, "id", "-", arena),
        [PORT] = terminal_member(sandbox, "port", "-", arena),
        [VLAN] = vlan ? arena_printf(arena, "%lld", vlan) : "-",
        [ADDRESS] = terminal_member(sandbox, "address", "-", arena),
        [STATE] = state_of(sandbox),
        [POLICY] = terminal_member(sandbox, "policy", "(inline)", arena),
        [HASH] = terminal_member(sandbox, "policy_hash", "-", arena),
        [MODE] = terminal_member(sandbox, "mode", "-", arena),
        [CONNECTIONS] =
            arena_printf(arena, "%lld", json_integer_value(json_object_get(usage, "connections"))),
        [BYTES_UP] = terminal_size(json_integer_value(json_object_get(usage, "bytes_up")), arena),
        [TTL] = time_left(sandbox, arena),
    }};
}

void listing_warn(const char *format, ...)
{
    bool has_colour = terminal_has_colour();
    fputs(has_colour ? LOUD "WARNING: " : "WARNING: ", stdout);
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    puts(has_colour ? PLAIN : "");
}

void listing_warn_of_problem(const char *gateway, const json_t *problem)
{
    struct arena arena = {0};
    const char *kind = has_text(problem, "policy") ? "policy" : "sandbox";
    listing_warn("on %s, the %s %s opens nothing: %s", gateway, kind,
                 terminal_member(problem, kind, "-", &arena),
                 terminal_member(problem, "detail", "-", &arena));
    arena_free(&arena);
}

static void warn_of_modes(const struct row *rows, size_t count)
{
    for (size_t mode = 0; mode < COUNT_OF(loose_modes); mode++) {
        struct buffer ids = {0};
        size_t found = 0;
        for (const struct row *row = rows; row < rows + count; row++)
            if (!strcmp(row->cells[MODE], loose_modes[mode].name) && found++ < IDS_IN_A_WARNING_MAX)
                buffer_printf(&ids, "%s%s", found > 1 ? ", " : "", row->cells[ID]);
        if (found > IDS_IN_A_WARNING_MAX)
            buffer_printf(&ids, " and %zu more", found - IDS_IN_A_WARNING_MAX);
        if (found)
            listing_warn("%s mode %s, for %s", loose_modes[mode].name,
                         loose_modes[mode].consequence, buffer_string(&ids));
        buffer_free(&ids);
    }
}

static void print_notes(const json_t *sandbox, const struct row *row, struct arena *arena)
{
    const char *problem = terminal_member(sandbox, "problem", NULL, arena);
    const char *origin = terminal_member(sandbox, "narrowed_from", NULL, arena);
    if (problem)
        listing_warn("%s is suspended, and passes nothing: %s", row->cells[ID], problem);
    if (origin)
        printf("%s has narrowed from %s to %s\n", row->cells[ID], origin, row->cells[POLICY]);
}

static bool is_loose(const struct row *row)
{
    for (size_t mode = 0; mode < COUNT_OF(loose_modes); mode++)
        if (!strcmp(row->cells[MODE], loose_modes[mode].name))
            return true;
    return false;
}

static bool has_vlan(const json_t *sandbox)
{
    return json_is_integer(json_object_get(sandbox, "vlan"));
}

/* Leaves out a column whose width is 0. */
static void print_row(const struct row *row, const size_t widths[COLUMNS])
{
    bool is_loud = is_loose(row) && terminal_has_colour();
    fputs(is_loud ? LOUD : "", stdout);
    for (size_t i = 0; i < TTL; i++) {
        bool is_number = i == CONNECTIONS || i == BYTES_UP;
        if (widths[i])
            printf("%*s  ", is_number ? (int)widths[i] : -(int)widths[i], row->cells[i]);
    }
    printf("%s%s\n", row->cells[TTL], is_loud ? PLAIN : "");
}

void listing_print(const json_t *sandboxes)
{
    size_t count = json_array_size(sandboxes);
    if (count == 0) {
        puts("no sandboxes");
        return;
    }

    struct arena arena = {0};
    struct row *rows = ARENA_NEW(&arena, struct row, count + 1);
    size_t widths[COLUMNS] = {0};
    for (size_t i = 0; i <= count; i++) {
        rows[i] = i ? describe(json_array_get(sandboxes, i - 1), &arena) : headings;
        for (size_t column = 0; column < COLUMNS; column++)
            widths[column] = size_max(widths[column], strlen(rows[i].cells[column]));
    }
    bool has_vlans = false;
    for (size_t i = 0; i < count; i++)
        has_vlans |= has_vlan(json_array_get(sandboxes, i));
    if (!has_vlans)
        widths[VLAN] = 0;
    for (size_t i = 0; i <= count; i++)
        print_row(&rows[i], widths);
    for (size_t i = 0; i < count; i++)
        print_notes(json_array_get(sandboxes, i), &rows[i + 1], &arena);
    warn_of_modes(rows + 1, count);
    arena_free(&arena);
}

static void print_fact(const char *name, const char *value)
{
    if (value)
        printf("%-13s %s\n", name, value);
}

static void print_pairs(const json_t *sandbox, const char *name, struct arena *arena)
{
    json_t *pairs = json_object_get(sandbox, name);
    for (void *at = json_object_iter(pairs); at; at = json_object_iter_next(pairs, at), name = "") {
        const char *key = json_object_iter_key(at);
        print_fact(name, arena_printf(arena, "%s=%s", terminal_text(slice_of(key), arena),
                                      terminal_member(pairs, key, "", arena)));
    }
}

/* Each grant as --inbound takes it. */
static void print_inbound(const json_t *sandbox, struct arena *arena)
{
    const json_t *grants = json_object_get(sandbox, "inbound");
    for (size_t i = 0; i < json_array_size(grants); i++) {
        const json_t *grant = json_array_get(grants, i);
        const json_t *ports = json_object_get(grant, "ports");
        struct buffer text = {0};
        buffer_add(&text, slice_of(terminal_member(grant, "from", "-", arena)));
        for (size_t j = 0; j < json_array_size(ports); j++)
            buffer_printf(&text, "%c%lld", j ? ',' : ':',
                          json_integer_value(json_array_get(ports, j)));
        print_fact(i ? "" : "inbound", buffer_string(&text));
        buffer_free(&text);
    }
}

void listing_print_one(const json_t *sandbox)
{
    static const char *const plain_keys[] = {"source",      "port", "mac", "address",
                                             "policy_hash", "mode", "ttl", "expires"};
    struct arena arena = {0};
    struct row row = describe(sandbox, &arena);
    print_fact("id", row.cells[ID]);
    print_fact("state", row.cells[STATE]);
    print_fact("policy", row.cells[POLICY]);
    for (size_t i = 0; i < COUNT_OF(plain_keys); i++)
        print_fact(plain_keys[i], terminal_member(sandbox, plain_keys[i], NULL, &arena));
    print_fact("vlan", has_vlan(sandbox) ? row.cells[VLAN] : NULL);
    print_fact("shared_port",
               json_is_true(json_object_get(sandbox, "shared_port")) ? "true" : NULL);
    print_inbound(sandbox, &arena);
    print_fact("connections", row.cells[CONNECTIONS]);
    print_fact("bytes_up", row.cells[BYTES_UP]);
    print_pairs(sandbox, "labels", &arena);
    print_pairs(sandbox, "context", &arena);
    print_pairs(sandbox, "env", &arena);
    print_notes(sandbox, &row, &arena);
    warn_of_modes(&row, 1);
    arena_free(&arena);
}

void listing_print_change(const char *verb, const json_t *sandbox)
{
    struct arena arena = {0};
    struct row row = describe(sandbox, &arena);
    printf("%s %s: %s, policy %s %s\n", verb, row.cells[ID], row.cells[STATE], row.cells[POLICY],
           row.cells[HASH]);
    print_notes(sandbox, &row, &arena);
    warn_of_modes(&row, 1);
    arena_free(&arena);
}
