#include "cli/log_line.h"

#include <stdio.h>

#include "base/encode.h"
#include "cli/terminal.h"

#define PLAIN  NULL
#define DIM    "2"
#define RED    "1;31"
#define GREEN  "32"
#define YELLOW "33"
#define BLUE   "34"
#define PURPLE "35"
#define CYAN   "36"

enum {
    DECISION_WIDTH = 5,
    KIND_WIDTH = 7,
    STATUS_WIDTH = 3,
    SUBJECT_WIDTH = 40,
};

struct printer {
    json_t *record;
    bool has_colour;
    int padding; /* owed to the last column, and printed only if another follows */
    struct arena arena;
};

static void put(struct printer *p, const char *colour, int width, const char *text)
{
    printf("%*s", p->padding, "");
    if (colour && p->has_colour)
        printf("\033[%sm%s\033[0m", colour, text);
    else
        fputs(text, stdout);
    int len = (int)strlen(text);
    p->padding = 1 + (len < width ? width - len : 0);
}

/* Bare if it is one printable word, and otherwise quoted and escaped as in JSON. */
static const char *word(struct printer *p, struct slice text)
{
    struct buffer quoted = {0};
    encode_json_utf8(&quoted, text);
    bool is_bare = text.len && buffer_len(&quoted) == text.len + 2 && !slice_has_any(text, " ");
    const char *shown = arena_copy(&p->arena, is_bare ? text : buffer_view(&quoted)).data;
    buffer_free(&quoted);
    return shown;
}

static struct slice string_of(const json_t *value)
{
    return slice_make(json_string_value(value), json_string_length(value));
}

static struct slice text_of(const struct printer *p, const char *key)
{
    return string_of(json_object_get(p->record, key));
}

static const char *word_of(struct printer *p, const char *key, const char *fallback)
{
    return text_of(p, key).len ? word(p, text_of(p, key)) : fallback;
}

static json_int_t number_of(const struct printer *p, const char *key)
{
    double number = json_number_value(json_object_get(p->record, key));
    return number > 0 && number < 1e18 ? (json_int_t)number : 0;
}

static bool says(const struct printer *p, const char *key, const char *value)
{
    return slice_equal(text_of(p, key), slice_of(value));
}

static void put_pair(struct printer *p, const char *colour, const char *key, const json_t *value)
{
    if (json_is_string(value))
        put(p, colour, 0,
            arena_printf(&p->arena, "%s=%s", word(p, slice_of(key)), word(p, string_of(value))));
}

static void put_field(struct printer *p, const char *colour, const char *key)
{
    put_pair(p, colour, key, json_object_get(p->record, key));
}

static void put_decision(struct printer *p)
{
    const char *colour = says(p, "decision", "deny")     ? RED
                         : !says(p, "decision", "allow") ? PURPLE
                         : text_of(p, "would_deny").len  ? YELLOW
                         : says(p, "event", "admin")     ? BLUE
                                                         : GREEN;
    put(p, colour, DECISION_WIDTH, word_of(p, "decision", "-"));
}

/* What it was about: an action, an address, or a host and path as a rule would spell them. */
static const char *subject(struct printer *p)
{
    if (says(p, "event", "admin"))
        return word_of(p, "action", "-");

    struct buffer text = {0};
    bool is_plain = says(p, "scheme", "http");
    bool is_web = says(p, "event", "request") || says(p, "event", "tls");
    json_int_t port = number_of(p, "port");
    buffer_add(&text, is_plain ? S("http://") : S(""));
    buffer_add(&text, text_of(p, says(p, "event", "packet") ? "destination" : "host"));
    if (port && !(is_web && buffer_len(&text) && port == (is_plain ? 80 : 443)))
        buffer_printf(&text, ":%lld", port);
    buffer_add(&text, text_of(p, "path"));
    const char *shown = buffer_len(&text) ? word(p, buffer_view(&text)) : "-";
    buffer_free(&text);
    return shown;
}

static void put_outcome(struct printer *p)
{
    static const char *const flags[] = {"inbound", "widened", "websocket", "open"};
    if (text_of(p, "reason").len)
        put(p, says(p, "decision", "deny") ? RED : PURPLE, 0, word_of(p, "reason", ""));
    put_field(p, YELLOW, "would_deny");
    if (number_of(p, "count"))
        put(p, YELLOW, 0, arena_printf(&p->arena, "count=%lld", number_of(p, "count")));
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (json_is_true(json_object_get(p->record, flags[i])))
            put(p, YELLOW, 0, flags[i]);

    json_t *context = json_object_get(p->record, "context");
    for (void *at = json_object_iter(context); at; at = json_object_iter_next(context, at))
        put_pair(p, CYAN, json_object_iter_key(at), json_object_iter_value(at));
}

static void put_particulars(struct printer *p)
{
    static const char *const keys[] = {"caller", "secret",   "certificate", "masked",
                                       "qtype",  "protocol", "source",      "mode"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        put_field(p, DIM, keys[i]);
    if (says(p, "event", "admin"))
        put_field(p, DIM, "policy");
    else if (!says(p, "event", "packet"))
        put_field(p, DIM, "destination");

    if (text_of(p, "upstream").len) {
        put(p, DIM, 0,
            arena_printf(&p->arena, "up=%s down=%s %lldms",
                         terminal_size(number_of(p, "bytes_up"), &p->arena),
                         terminal_size(number_of(p, "bytes_down"), &p->arena),
                         number_of(p, "duration_ms")));
    }

    /* A refusal's sentence is for the guest, and says no more than its reason. */
    if (text_of(p, "detail").len && (says(p, "event", "admin") || !says(p, "decision", "deny")))
        put(p, DIM, 0, word_of(p, "detail", ""));
}

void log_line_print(struct log_style *style, json_t *record)
{
    struct printer p = {.record = record, .has_colour = style->has_colour};
    const char *sandbox = word_of(&p, "sandbox", "-");
    json_int_t status = number_of(&p, "status");
    if ((int)strlen(sandbox) > style->sandbox_width)
        style->sandbox_width = (int)strlen(sandbox);

    put(&p, DIM, 0, word_of(&p, "time", "-"));
    put(&p, PLAIN, style->sandbox_width, sandbox);
    put_decision(&p);
    put(&p, PLAIN, KIND_WIDTH, word_of(&p, "method", word_of(&p, "event", "-")));
    put(&p, PLAIN, STATUS_WIDTH, status ? arena_printf(&p.arena, "%lld", status) : "-");
    put(&p, PLAIN, SUBJECT_WIDTH, subject(&p));
    put_outcome(&p);
    put_particulars(&p);
    putchar('\n');
    arena_free(&p.arena);
}
