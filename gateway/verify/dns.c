#include "verify/dns.h"

#include <errno.h>
#include <poll.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/random.h"
#include "verify/net.h"

enum {
    HEADER_SIZE = 12,
    ADDRESS_RECORD_SIZE = 16,
    FLAG_REPLY = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSE = 0x0100,
    CLASS_IN = 1,
    POINTER = 0xc0,
    TTL_S = 10,
    RESEND_MS = 1000
};

static void write_header(struct buffer *out, uint16_t id, unsigned flags, bool has_answer)
{
    buffer_add_number(out, id, 2);
    buffer_add_number(out, flags, 2);
    buffer_add_number(out, 1, 2);
    buffer_add_number(out, has_answer, 2);
    buffer_add_number(out, 0, 4);
}

void dns_write_query(struct buffer *out, const char *name, uint16_t type)
{
    uint16_t id = 0;
    random_fill(&id, sizeof id);
    write_header(out, id, FLAG_RECURSE, false);
    for (struct slice rest = slice_of(name); rest.len;)
        buffer_add_blob(out, slice_split(&rest, '.'), 1);
    buffer_add_char(out, 0);
    buffer_add_number(out, type, 2);
    buffer_add_number(out, CLASS_IN, 2);
}

bool dns_read_query(struct dns_query *out, struct slice wire)
{
    struct cursor in = cursor_over(wire);
    out->id = (uint16_t)cursor_number(&in, 2);
    out->flags = (uint16_t)cursor_number(&in, 2);
    uint64_t question_count = cursor_number(&in, 2);
    cursor_bytes(&in, 6);

    struct slice question = in.rest;
    struct buffer name = {0};
    bool has_odd_label = false;
    for (struct slice label; (label = cursor_blob(&in, 1)).len;) {
        has_odd_label |= slice_has_any(label, ".");
        buffer_add(&name, label);
        buffer_add_char(&name, '.');
    }
    out->type = (uint16_t)cursor_number(&in, 2);
    bool ok = cursor_number(&in, 2) == CLASS_IN && question_count == 1 && !has_odd_label &&
              !(out->flags & (FLAG_REPLY | FLAG_OPCODE)) &&
              hostname_parse(&out->name, buffer_view(&name));
    out->question = slice_first(question, question.len - in.rest.len);
    buffer_free(&name);
    return ok;
}

void dns_write_reply(struct buffer *out, const struct dns_query *query,
                     const struct address *address, size_t limit)
{
    bool fits = HEADER_SIZE + query->question.len + ADDRESS_RECORD_SIZE <= limit;
    unsigned flags = FLAG_REPLY | FLAG_AUTHORITATIVE | (query->flags & FLAG_RECURSE);
    write_header(out, query->id, address && !fits ? flags | FLAG_TRUNCATED : flags,
                 address && fits);
    buffer_add(out, query->question);
    if (!address || !fits)
        return;
    buffer_add_number(out, POINTER << 8 | HEADER_SIZE, 2);
    buffer_add_number(out, DNS_TYPE_A, 2);
    buffer_add_number(out, CLASS_IN, 2);
    buffer_add_number(out, TTL_S, 4);
    buffer_add_blob(out, address_bytes(address), 2);
}

bool dns_send(struct link *link, struct slice message)
{
    struct buffer out = {0};
    buffer_add_blob(&out, message, 2);
    bool ok = link_write(link, buffer_view(&out));
    buffer_free(&out);
    return ok;
}

static bool read_exactly(struct link *link, size_t len, struct buffer *out)
{
    buffer_clear(out);
    for (size_t got = 1; got && buffer_len(out) < len; buffer_commit(out, got)) {
        size_t wanted = len - buffer_len(out);
        got = link_read(link, buffer_reserve(out, wanted), wanted).len;
    }
    return buffer_len(out) == len;
}

bool dns_receive(struct link *link, struct buffer *out)
{
    if (!read_exactly(link, 2, out))
        return false;
    struct cursor length = cursor_over(buffer_view(out));
    return read_exactly(link, cursor_number(&length, 2), out);
}

static bool exchange_datagrams(int fd, struct slice query, struct buffer *reply, uint64_t deadline)
{
    for (uint64_t now; (now = net_now()) < deadline;) {
        if (send(fd, query.data, query.len, 0) < 0)
            return false;
        while (net_wait(fd, POLLIN, size_min(deadline, now + RESEND_MS))) {
            buffer_clear(reply);
            ssize_t len = recv(fd, buffer_reserve(reply, DATAGRAM_MAX), DATAGRAM_MAX, 0);
            if (len < 0 && errno != EAGAIN)
                return false;
            buffer_commit(reply, len < 0 ? 0 : (size_t)len);
            if (slice_starts_with(buffer_view(reply), slice_first(query, 2))) /* its id */
                return true;
        }
    }
    return false;
}

bool dns_exchange(int fd, bool is_stream, struct slice query, struct buffer *reply,
                  uint64_t deadline)
{
    struct link link = {fd, deadline};
    bool ok = fd >= 0 && (is_stream ? dns_send(&link, query) && dns_receive(&link, reply)
                                    : exchange_datagrams(fd, query, reply, deadline));
    link_close(&link);
    return ok;
}

/* A pointer ends a name, and is never followed. */
static void skip_name(struct cursor *in)
{
    size_t len = 0;
    while ((len = cursor_number(in, 1)) && len < POINTER)
        cursor_bytes(in, len);
    if (len)
        cursor_bytes(in, 1);
}

bool dns_read_address(struct address *out, struct slice reply, bool *is_truncated)
{
    struct cursor in = cursor_over(reply);
    cursor_bytes(&in, 2);
    *is_truncated = cursor_number(&in, 2) & FLAG_TRUNCATED;
    bool has_question = cursor_number(&in, 2) == 1;
    uint64_t answer_count = cursor_number(&in, 2);
    cursor_bytes(&in, 4);
    skip_name(&in);
    cursor_bytes(&in, 4);
    for (; has_question && answer_count && !in.failed; answer_count--) {
        skip_name(&in);
        uint64_t type = cursor_number(&in, 2);
        cursor_bytes(&in, 6); /* the class and the TTL */
        struct slice data = cursor_blob(&in, 2);
        if (type == DNS_TYPE_A && data.len == 4) {
            *out = address_from_bytes(data);
            return true;
        }
    }
    return false;
}

bool dns_resolve(struct address *out, const struct endpoint *resolver, const char *name,
                 uint64_t deadline)
{
    struct buffer query = {0};
    struct buffer reply = {0};
    dns_write_query(&query, name, DNS_TYPE_A);
    bool is_found = false;
    bool is_truncated = false;
    for (int try = 0; try < 1 + is_truncated && !is_found; try++) {
        int fd = net_dial(is_truncated ? SOCK_STREAM : SOCK_DGRAM, 0, resolver);
        is_found = dns_exchange(fd, is_truncated, buffer_view(&query), &reply, deadline) &&
                   dns_read_address(out, buffer_view(&reply), &is_truncated);
    }
    buffer_free(&query);
    buffer_free(&reply);
    return is_found;
}

bool dns_find_resolver(struct endpoint *out)
{
    struct buffer text = {0};
    struct error ignored;
    struct slice rest =
        file_read("/etc/resolv.conf", 64 * KIB, &text, &ignored) ? buffer_view(&text) : S("");
    bool is_found = false;
    while (rest.len && !is_found) {
        struct slice line = slice_trim(slice_split(&rest, '\n'));
        if (!slice_strip_prefix(&line, S("nameserver")))
            continue;
        line = slice_trim(line);
        is_found = address_parse(&out->address, slice_first(line, slice_find(line, " \t\r#;")));
    }
    out->port = is_found ? DNS_PORT : 0;
    buffer_free(&text);
    return is_found;
}
