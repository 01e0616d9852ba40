#include "audit/record.h"

#include <time.h>

#include "base/encode.h"
#include "rules/definition.h"

static const char *const event_names[EVENT_COUNT] = {
    [EVENT_REQUEST] = "request", [EVENT_TLS] = "tls",       [EVENT_DNS] = "dns",
    [EVENT_TCP] = "tcp",         [EVENT_PACKET] = "packet", [EVENT_ADMIN] = "admin",
};

enum kind {
    TEXT,
    PAIRS, /* text that is written as an object */
    FLAG,
    NUMBER,
    MEASURE, /* a number that every request shows, zero or not */
};

// clang-format off
/* A key is kept with the punctuation around it. */
#define KEY(name) S(",\"" name "\":")
#define FIELD(key, member, kind, size) {SLICE_INIT(",\"" key "\":"), offsetof(struct record, member), kind, size}
// clang-format on

/* In the order of the JSON. `size` is the most bytes of a text, or the width of a number. */
static const struct field {
    struct slice key;
    size_t offset;
    enum kind kind;
    size_t size;
} fields[] = {
    FIELD("action", action, TEXT, 32),
    FIELD("caller", caller, TEXT, 80),
    FIELD("widened", is_widening, FLAG, 1),
    FIELD("would_deny", would_deny, TEXT, 32),
    FIELD("inbound", is_inbound, FLAG, 1),
    FIELD("protocol", protocol, TEXT, 32),
    FIELD("mac", mac, TEXT, 32),
    FIELD("source", source, TEXT, 64),
    FIELD("destination", destination, TEXT, 64),
    FIELD("scheme", scheme, TEXT, 8),
    FIELD("host", host, TEXT, 256),
    FIELD("port", port, NUMBER, 2),
    FIELD("qtype", qtype, TEXT, 16),
    FIELD("method", method, TEXT, 32),
    FIELD("path", path, TEXT, 2048),
    FIELD("websocket", is_websocket, FLAG, 1),
    FIELD("status", status, NUMBER, 2),
    FIELD("secret", secret, TEXT, 64),
    FIELD("certificate", certificate, TEXT, 64),
    FIELD("masked", masked, NUMBER, 8),
    FIELD("upstream", upstream, TEXT, 64),
    FIELD("bytes_up", bytes_up, MEASURE, 8),
    FIELD("bytes_down", bytes_down, MEASURE, 8),
    FIELD("duration_ms", duration_ms, MEASURE, 8),
    FIELD("count", count, NUMBER, 8),
    FIELD("guest_traceparent", traceparent, TEXT, 128),
    FIELD("detail", detail, TEXT, 512),
    FIELD("policy_hash", policy_hash, TEXT, POLICY_HASH_LEN),
    FIELD("policy", policy, TEXT, 64),
    FIELD("mode", mode, TEXT, 16),
    FIELD("context", context, PAIRS, CONTEXT_SIZE_MAX),
};

static bool is_text(const struct field *field)
{
    return field->kind == TEXT || field->kind == PAIRS;
}

static void *member(const struct record *record, const struct field *field)
{
    return (char *)record + field->offset;
}

const char *event_name(enum event event)
{
    assert(event < EVENT_COUNT);
    return event_names[event];
}

void record_set_policy(struct record *record, const struct policy *policy)
{
    record->policy = policy->name;
    record->policy_hash = slice_make(policy->hash, POLICY_HASH_LEN);
    record->mode = policy->mode == MODE_ENFORCE ? S("") : slice_of(mode_name(policy->mode));
}

uint64_t record_time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* A record crosses as its fixed part, then each field that is set behind its index, then an index
 * past the last. */

void record_encode(const struct record *record, struct buffer *out)
{
    buffer_add_number(out, record->event, 1);
    buffer_add_number(out, record->reason, 1);
    buffer_add_number(out, record->is_open, 1);
    buffer_add_number(out, record->time_ms, 6);
    buffer_add_number(out, record->mark, 4);
    buffer_add_number(out, record->serial, 8);

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const struct field *field = &fields[i];
        const struct slice *text = member(record, field);
        const uint64_t *number = member(record, field);
        if (is_text(field) ? text->len == 0 : *number == 0)
            continue;
        buffer_add_number(out, i, 1);
        if (is_text(field))
            buffer_add_blob(out, slice_first(*text, field->size), 2);
        else
            buffer_add_number(out, *number, field->size);
    }
    buffer_add_number(out, COUNT_OF(fields), 1);
}

bool record_decode(struct record *record, struct cursor *in)
{
    uint64_t event = cursor_number(in, 1);
    uint64_t reason = cursor_number(in, 1);
    if (event >= EVENT_COUNT || reason >= REASON_COUNT)
        return false;
    *record = (struct record){.event = (enum event)event, .reason = (enum reason)reason};
    record->is_open = cursor_number(in, 1);
    record->time_ms = cursor_number(in, 6);
    record->mark = cursor_number(in, 4);
    record->serial = cursor_number(in, 8);

    uint64_t index = 0;
    while ((index = cursor_number(in, 1)) < COUNT_OF(fields) && !in->failed) {
        const struct field *field = &fields[index];
        if (is_text(field))
            *(struct slice *)member(record, field) = slice_first(cursor_blob(in, 2), field->size);
        else
            *(uint64_t *)member(record, field) = cursor_number(in, field->size);
    }
    return index == COUNT_OF(fields);
}

static void write_text(struct buffer *out, struct slice key, struct slice text)
{
    if (text.len == 0)
        return;
    buffer_add(out, key);
    encode_json_string(out, text);
}

static void write_number(struct buffer *out, struct slice key, uint64_t number)
{
    buffer_add(out, key);
    buffer_add_decimal(out, number);
}

void record_write_time(struct buffer *out, uint64_t time_ms)
{
    /* Most records fall in the same second as the one before. */
    static _Thread_local time_t cached_second = -1;
    static _Thread_local char cached_text[32];
    time_t second = (time_t)(time_ms / 1000);
    if (second != cached_second) {
        struct tm tm;
        strftime(cached_text, sizeof cached_text, "%Y-%m-%dT%H:%M:%S.", gmtime_r(&second, &tm));
        cached_second = second;
    }
    buffer_add(out, slice_of(cached_text));
    for (uint64_t unit = 100; unit > 0; unit /= 10)
        buffer_add_char(out, (char)('0' + time_ms / unit % 10));
    buffer_add_char(out, 'Z');
}

static void write_labels(struct buffer *out, const struct sandbox_spec *sandbox)
{
    for (size_t i = 0; i < sandbox->label_count; i++) {
        buffer_add(out, i == 0 ? S(",\"labels\":{\"") : S(",\""));
        buffer_add(out, sandbox->labels[i].name);
        buffer_add(out, S("\":"));
        encode_json_utf8(out, sandbox->labels[i].value);
    }
    if (sandbox->label_count)
        buffer_add_char(out, '}');
}

static void write_pairs(struct buffer *out, struct slice key, struct slice pairs)
{
    if (pairs.len == 0)
        return;
    buffer_add(out, key);
    for (char before = '{'; pairs.len; before = ',') {
        buffer_add_char(out, before);
        encode_json_string(out, slice_split(&pairs, '\0'));
        buffer_add_char(out, ':');
        encode_json_utf8(out, slice_split(&pairs, '\0'));
    }
    buffer_add_char(out, '}');
}

static void write_field(struct buffer *out, const struct record *record, const struct field *field)
{
    const struct slice *text = member(record, field);
    const uint64_t *number = member(record, field);
    if (is_text(field)) {
        (field->kind == TEXT ? write_text : write_pairs)(out, field->key, *text);
    } else if (field->kind == FLAG && *number) {
        buffer_add(out, field->key);
        buffer_add(out, S("true"));
    } else if (*number || (field->kind == MEASURE && record->serial)) {
        write_number(out, field->key, *number);
    }
}

void record_write_json(const struct record *record, const struct record_origin *origin,
                       struct buffer *out)
{
    const struct sandbox_spec *sandbox = origin->sandbox;
    const struct reason_info *reason = reason_info(record->reason);

    buffer_add(out, S("{\"time\":\""));
    record_write_time(out, record->time_ms);
    buffer_add_char(out, '"');
    write_number(out, KEY("seq"), origin->seq);
    write_text(out, KEY("gateway"), origin->gateway);
    write_text(out, KEY("sandbox"), sandbox ? slice_of(sandbox->id) : record->sandbox_id);
    if (record->serial) {
        buffer_add(out, S(",\"id\":\"r"));
        buffer_add_decimal(out, origin->run);
        buffer_add_char(out, '-');
        buffer_add_decimal(out, record->serial);
        buffer_add_char(out, '"');
    }
    write_text(out, KEY("event"), slice_of(event_names[record->event]));
    write_text(out, KEY("decision"), slice_of(reason->decision));
    write_text(out, KEY("reason"), slice_of(reason->code));
    if (record->is_open)
        buffer_add(out, S(",\"open\":true"));

    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        write_field(out, record, field);
    if (sandbox)
        write_labels(out, sandbox);
    write_number(out, KEY("v"), AUDIT_FORMAT_VERSION);
    buffer_add(out, S("}\n"));
}
