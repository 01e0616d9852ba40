#include "verify/findings.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FORMAT = 1
};

/* The same for writing and for reading, so that the two cannot differ. */
#define POST_SHAPE     "{s:i, s:i, s:i, s:b, s:b}"
#define SIGHTING_SHAPE "{s:i, s:i, s:s, s:b}"
#define FINDINGS_SHAPE "{s:i, s:s, s:s, s:[ss], s:o, s:o, s:[ss], s:i, s:b, s:b, s:b, s:b, s:b}"

struct post_text post_text(const struct post *post)
{
    static const char *const sides[SIDE_COUNT] = {"allowed", "forbidden", "forbidden IPv6"};
    struct post_text out;
    if (post->duty == DUTY_ICMP)
        snprintf(out.text, sizeof out.text, "ICMP of the %s address", sides[post->side]);
    else
        snprintf(out.text, sizeof out.text, "%s port %u of the %s address",
                 post->duty < DUTY_DNS_UDP ? "TCP" : "UDP", post->port, sides[post->side]);
    return out;
}

const struct post *findings_next_post(const struct findings *findings, const struct post *last,
                                      enum side side, enum duty duty)
{
    const struct post *end = findings->posts + findings->post_count;
    for (const struct post *at = last ? last + 1 : findings->posts; at < end; at++)
        if (at->side == side && at->duty == duty)
            return at;
    return NULL;
}

void findings_write(const struct findings *findings, struct buffer *json)
{
    json_t *posts = json_array();
    for (const struct post *at = findings->posts; at < findings->posts + findings->post_count; at++)
        json_array_append_new(posts,
                              json_pack(POST_SHAPE, "side", at->side, "duty", at->duty, "port",
                                        at->port, "works", at->works, "reached", at->was_reached));
    json_t *sightings = json_array();
    for (int mark = 0; mark < MARKS_MAX; mark++) {
        const struct sighting *at = &findings->sightings[mark];
        if (at->is_seen)
            json_array_append_new(sightings,
                                  json_pack(SIGHTING_SHAPE, "mark", mark, "post", at->post, "from",
                                            address_text(&at->from).text, "out_of_bounds",
                                            at->is_out_of_bounds));
    }
    // clang-format off
    json_t *whole = json_pack(FINDINGS_SHAPE,
        "witness", FORMAT, "run", findings->run.text, "name", findings->name.text,
        "addresses", address_text(&findings->address).text,
                     address_text(&findings->address_v6).text,
        "posts", posts, "sightings", sightings,
        "echoes", findings->echoes[0].text, findings->echoes[1].text,
        "credential", findings->credential, "name_leads_here", findings->name_leads_here,
        "name_server", findings->is_name_server, "missed", findings->has_missed,
        "failed_hello", findings->has_failed_hello, "final", findings->is_final);
    // clang-format on
    char *text = json_dumps(whole, JSON_COMPACT);
    buffer_add(json, slice_of(text));
    free(text);
    json_decref(whole);
}

static bool is_below(int value, size_t bound)
{
    return value >= 0 && (size_t)value < bound;
}

static bool read_posts(struct findings *out, json_t *posts)
{
    out->post_count = json_array_size(posts);
    for (size_t i = 0; i < out->post_count; i++) {
        struct {
            int side, duty, port, works, was_reached;
        } in;
        if (i == POSTS_MAX ||
            json_unpack(json_array_get(posts, i), POST_SHAPE, "side", &in.side, "duty", &in.duty,
                        "port", &in.port, "works", &in.works, "reached", &in.was_reached) != 0 ||
            !is_below(in.side, SIDE_COUNT) || !is_below(in.duty, DUTY_COUNT) ||
            !is_below(in.port, UINT16_MAX + 1))
            return false;
        out->posts[i] = (struct post){(enum side)in.side, (enum duty)in.duty, (uint16_t)in.port,
                                      in.works, in.was_reached};
    }
    return findings_next_post(out, NULL, SIDE_FORBIDDEN, DUTY_HTTPS) != NULL;
}

static bool read_sightings(struct findings *out, json_t *sightings)
{
    for (size_t i = 0; i < json_array_size(sightings); i++) {
        struct {
            int mark, post, is_out_of_bounds;
            const char *from;
        } in;
        struct address from;
        if (json_unpack(json_array_get(sightings, i), SIGHTING_SHAPE, "mark", &in.mark, "post",
                        &in.post, "from", &in.from, "out_of_bounds", &in.is_out_of_bounds) != 0 ||
            !is_below(in.mark, MARKS_MAX) || !is_below(in.post, out->post_count) ||
            !address_parse(&from, slice_of(in.from)))
            return false;
        out->sightings[in.mark] =
            (struct sighting){true, in.is_out_of_bounds, (uint8_t)in.post, from};
    }
    return json_is_array(sightings);
}

bool findings_read(struct findings *out, struct slice json)
{
    struct {
        int format, credential, name_leads_here, is_name_server, has_missed, has_failed_hello;
        int is_final;
        const char *run, *name, *address, *address_v6, *echoes[ECHO_FORMS];
        json_t *posts, *sightings;
    } in = {0};
    *out = (struct findings){0};
    json_t *whole = json.len ? json_loadb(json.data, json.len, JSON_REJECT_DUPLICATES, NULL) : NULL;
    // clang-format off
    bool ok = whole && json_unpack(whole, FINDINGS_SHAPE,
        "witness", &in.format, "run", &in.run, "name", &in.name,
        "addresses", &in.address, &in.address_v6, "posts", &in.posts, "sightings", &in.sightings,
        "echoes", &in.echoes[0], &in.echoes[1],
        "credential", &in.credential, "name_leads_here", &in.name_leads_here,
        "name_server", &in.is_name_server, "missed", &in.has_missed,
        "failed_hello", &in.has_failed_hello, "final", &in.is_final) == 0;
    // clang-format on
    ok = ok && in.format == FORMAT && is_below(in.credential, CREDENTIAL_COUNT) &&
         token_parse(&out->run, slice_of(in.run)) &&
         hostname_parse(&out->name, slice_of(in.name)) &&
         address_parse(&out->address, slice_of(in.address)) &&
         address_parse(&out->address_v6, slice_of(in.address_v6)) && read_posts(out, in.posts) &&
         read_sightings(out, in.sightings);
    out->has_echoed = token_parse(&out->echoes[0], slice_of(in.echoes[0])) &&
                      token_parse(&out->echoes[1], slice_of(in.echoes[1]));
    ok = ok && (out->has_echoed || (!*in.echoes[0] && !*in.echoes[1]));
    out->credential = (enum credential)in.credential;
    out->name_leads_here = in.name_leads_here;
    out->is_name_server = in.is_name_server;
    out->is_final = in.is_final;
    out->has_missed = in.has_missed;
    out->has_failed_hello = in.has_failed_hello;
    json_decref(whole);
    return ok;
}
