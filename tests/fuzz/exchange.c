/* A real worker between guests and origins, in either version of HTTP on either leg.
 *
 * The input is a script (rig/script.h). Each of these steps is the guest's in lower case, and the
 * origin's in upper case:
 *
 *     b  sends bytes          m  an HTTP/1.1 message    h  a header block     f  a frame
 *     l  sends them until they have filled a window     s  stops reading, or starts again
 *     e  ends its half        x  hangs up               p  picks the peer that many before
 *
 * The guest connects with 1 (HTTP/1.1) or 2 (HTTP/2) and a name, or with c, a port and a name.
 * With 3, origins begin or cease to agree to HTTP/2. With w, seconds pass. With n, the policy
 * narrows. */
#include "exchange_rules.h"
#include "fuzz.h"
#include "http/stream.h"
#include "mask/needles.h"
#include "rig/script.h"

enum {
    STEPS_MAX = 64,
    LONG_SENDS_MAX = 2,
    WAIT_MAX_S = 4000
};

static struct buffer wide_briefing, narrow_briefing;

static struct play {
    struct slice script;
    bool cuts_input;
    struct peer *guests[PEERS_MAX];
    bool speaks_h2[PEERS_MAX];
    size_t guest_count, guests_back, origins_back;
    unsigned long_sends;
} play;

/* Making these two afresh would be most of the cost of an input, and neither ever changes. */
WRAP(needles_new);
WRAP(policy_parse);

struct needles *fake_needles_new(struct slice value)
{
    static struct needles *for_key;
    if (!slice_equal(value, S(KEY)))
        return real_needles_new(value);
    if (!for_key)
        for_key = real_needles_new(value);
    return needles_hold(for_key);
}

struct policy *fake_policy_parse(struct slice name, struct slice text, struct error *error)
{
    static struct map compiled;
    struct policy *policy = map_get(&compiled, text);
    if (!policy)
        map_put(&compiled, text, policy = real_policy_parse(name, text, error));
    policy_hold(policy);
    return policy;
}

static void add_guest(struct peer *guest, bool speaks_h2)
{
    if (guest) {
        play.speaks_h2[play.guest_count] = speaks_h2;
        play.guests[play.guest_count++] = guest;
        play.guests_back = 0;
    }
}

static uint64_t number_in(struct slice text, uint64_t max)
{
    uint64_t number = 0;
    return slice_to_number(text, max, &number) ? number : 0;
}

/* The fuzzer learns the credential from comparisons, but only its own host may know it. */
static void forget_credential(struct buffer *bytes)
{
    for (size_t i = bytes->start; i < bytes->end; i++)
        if (bytes->data[i] == '~')
            bytes->data[i] = '-';
}

static void speak(struct peer *peer, char verb, struct slice bytes)
{
    struct buffer out = {0};
    if (verb == 'm')
        script_write_message(bytes, &out);
    else if (verb == 'h')
        script_write_headers(bytes, &out);
    else if (verb == 'f')
        script_write_frame(bytes, &out);
    else if (verb == 'b')
        buffer_add(&out, bytes);
    else if (verb == 'l' && bytes.len >= 16 && play.long_sends++ < LONG_SENDS_MAX)
        while (buffer_len(&out) < STREAM_WINDOW + 64 * KIB)
            buffer_add(&out, bytes);

    if (!host_has_credential(hostname_slice(&peer->host)))
        forget_credential(&out);
    peer_send(peer, buffer_view(&out));
    buffer_free(&out);
}

static void act(struct step step)
{
    char verb = ascii_lower(step.verb);
    bool is_guest = verb == step.verb;
    if (verb == 'p')
        *(is_guest ? &play.guests_back : &play.origins_back) = number_in(step.bytes, PEERS_MAX);

    struct peer *peer = !is_guest ? peer_find_origin(play.origins_back)
                        : play.guests_back < play.guest_count
                            ? play.guests[play.guest_count - 1 - play.guests_back]
                            : NULL;
    if (!peer)
        return;
    if (verb == 'e') {
        peer_finish(peer);
    } else if (verb == 'x') {
        peer_hang_up(peer);
    } else if (verb == 's') {
        peer->is_stalled = !peer->is_stalled;
        world_settle();
    } else {
        speak(peer, verb, step.bytes);
    }
}

static void narrow(void)
{
    struct slice rest = buffer_view(&narrow_briefing);
    enum message type;
    for (struct cursor body; rig_next_message(&rest, &type, &body);) {
        struct buffer copy = {0};
        if (type == MESSAGE_CHANGE) {
            buffer_add(&copy, body.rest);
            rig_write_message(rig_supervisor(), type, &copy);
        }
    }
    world_settle();
}

static void take_step(struct step step)
{
    struct slice rest = step.bytes;
    if (contains(rest, S("~")) && slice_has_any(slice_make(&step.verb, 1), "12c"))
        return;
    if (step.verb == '1') {
        add_guest(rig_connect_tls(rest, S("http/1.1")), false);
    } else if (step.verb == '2') {
        struct peer *guest = rig_connect_tls(rest, S("h2"));
        add_guest(guest, true);
        peer_send(guest, H2_PREFACE);
    } else if (step.verb == 'c') {
        uint16_t port = (uint16_t)number_in(slice_split(&rest, ' '), UINT16_MAX);
        add_guest(port == 443 ? NULL : rig_connect(rest, port), false);
    } else if (step.verb == '3') {
        world.origins_speak_h2 = !world.origins_speak_h2;
    } else if (step.verb == 'w') {
        world_wait(1000 * number_in(rest, WAIT_MAX_S));
    } else if (step.verb == 'n') {
        narrow();
    } else {
        act(step);
    }
}

static void drive(void)
{
    world.cuts_input = play.cuts_input;
    struct step step;
    for (int count = 0; count < STEPS_MAX && script_next(&play.script, &step); count++)
        take_step(step);
}

/* Returns whether there was one exchange, and it went well. */
static bool perform(struct slice script, bool cuts_input, struct buffer *gist)
{
    play = (struct play){script, cuts_input};
    rig_work(buffer_view(&wide_briefing), drive);

    for (size_t i = 0; i < world.peer_count; i++)
        if (world.peers[i].is_origin)
            check_origin(&world.peers[i], gist);
    for (size_t i = 0; i < play.guest_count; i++)
        check_guest(play.guests[i], play.speaks_h2[i], gist);
    REQUIRE(!contains(buffer_view(&rig_supervisor()->received), S(KEY)));

    size_t count = 0;
    const struct record *record = rig_records(&count);
    bool went_well = count == 1 && !record->reason && !record->detail.len && record->status &&
                     world.peer_count == 3;
    world_reset();
    return went_well;
}

/* A peer that leaves or stalls, or sends more than its one message, may cut the other's short at a
 * point that does depend on timing. */
static bool is_plain_exchange(struct slice script)
{
    size_t sends[2] = {0};
    for (struct step step; script_next(&script, &step);) {
        if (slice_has_any(slice_make(&step.verb, 1), "lLsSxXeEwn"))
            return false;
        sends[0] += step.verb == 'b' || step.verb == 'm';
        sends[1] += step.verb == 'B' || step.verb == 'M';
    }
    return sends[0] <= 1 && sends[1] <= 1;
}

void fuzz(struct slice input)
{
    if (!buffer_len(&wide_briefing)) {
        rig_record_briefing(rig_config(wide_config), &wide_briefing);
        rig_record_briefing(rig_config(narrow_config), &narrow_briefing);
    }
    struct buffer gist = {0};
    struct buffer again = {0};
    bool cuts_input = input.len % 2;
    if (perform(input, cuts_input, &gist) && is_plain_exchange(input) &&
        perform(input, !cuts_input, &again)) {
        MILESTONE(true, "an exchange is compared with itself in pieces");
        REQUIRE_EQUAL(buffer_view(&gist), buffer_view(&again));
    }
    buffer_free(&gist);
    buffer_free(&again);
}
