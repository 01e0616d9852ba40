/* From a class of paths to a request that `postern explain` takes, and the judge's word on it. */
#include "base/encode.h"
#include "rules/diff_site.h"

enum {
    EXAMPLE_METHOD_MAX = 64,
    EXAMPLE_PATH_MAX = 2048,
    STEPS_PER_TRIAL = 300,
    USUAL_READINGS = 16
};

#define HIDDEN_METHOD "?_method=DELETE"

/* Other ways to write a slash. They give a path several readings, which may be of several classes.
 */
static const struct slice slashes[] = {SLICE_INIT("%2F"), SLICE_INIT("//"), SLICE_INIT(";/")};

/* Writes `member` as a URL can hold it, with `slash` for the byte at `changed`. */
static void spell(struct buffer *out, struct slice member, size_t changed, struct slice slash)
{
    buffer_clear(out);
    for (size_t i = 0; i < member.len; i++) {
        unsigned char byte = (unsigned char)member.data[i];
        if (i == changed)
            buffer_add(out, slash);
        else if (byte <= ' ' || byte >= 0x7f || byte == '?' || byte == '#')
            encode_percent(out, slice_make(&byte, 1));
        else
            buffer_add_char(out, (char)byte);
    }
}

static void write_example(struct site *site, struct trial *trial)
{
    struct request *request = &trial->request;
    request->path = arena_copy(&site->scratch, request->path);
    const char *origin = site_name(site, NULL);
    trial->example.method = site->manner.method.data;
    trial->example.url =
        arena_printf(&site->scratch, "%s%s%s%.*s", request->is_websocket ? "ws" : "",
                     origin + (request->is_websocket ? strlen("http") : 0), request->path.data,
                     SLICE_ARG(request->query));
}

static bool try_path(struct site *site, struct slice path, struct claim claim, struct trial *trial)
{
    const struct manner *manner = &site->manner;
    size_t readings = slice_has_any(path, "%;\\") ? USUAL_READINGS : 1;
    if (!comparison_spend(site->comparison,
                          readings * (STEPS_PER_TRIAL + site->judging_steps + 16 * path.len)))
        return false;

    trial->request = (struct request){site->to, S(""), S(""), S("")};
    if (site->to.scheme != SCHEME_TCP)
        trial->request =
            (struct request){site->to, manner->method, path,
                             manner->hides_method ? S(HIDDEN_METHOD) : S(""), manner->is_websocket};

    trial->new = judge_request(site->new.policy, &trial->request);
    trial->old = judge_request(site->old.policy, &trial->request);
    if (trial->new.fault.reason || !claim.holds(site, trial, claim.context))
        return false;
    write_example(site, trial);
    return true;
}

static bool try_spellings(struct site *site, size_t index, bool plainly, struct claim claim,
                          struct trial *trial)
{
    struct buffer text = {0};
    struct buffer path = {0};
    path_space_write_member(&site->space, index, &text);
    struct slice member = buffer_view(&text);

    bool is_found = false;
    bool fits = comparison_spend(site->comparison, member.len) && member.len <= EXAMPLE_PATH_MAX &&
                site->manner.method.len <= EXAMPLE_METHOD_MAX && site->to.host.len <= HOSTNAME_MAX;
    if (fits && plainly) {
        spell(&path, member, SIZE_MAX, S(""));
        is_found = try_path(site, buffer_view(&path), claim, trial);
    }
    for (size_t at = 1; fits && !plainly && at < member.len && !is_found; at++) {
        for (size_t i = 0; member.data[at] == '/' && i < COUNT_OF(slashes) && !is_found; i++) {
            spell(&path, member, at, slashes[i]);
            is_found = try_path(site, buffer_view(&path), claim, trial);
        }
    }
    buffer_free(&text);
    buffer_free(&path);
    return is_found;
}

bool site_try_class(struct site *site, size_t index, struct claim claim, struct trial *trial)
{
    return try_spellings(site, index, true, claim, trial);
}

static bool try_each(struct site *site, struct path_set set, bool plainly, struct claim claim,
                     struct trial *trial)
{
    for (size_t i = path_set_next(set, CLASS_FIRST_PATH);
         i != NO_CLASS && !comparison_is_over(site->comparison); i = path_set_next(set, i + 1))
        if (try_spellings(site, i, plainly, claim, trial))
            return true;
    return false;
}

bool site_try_set(struct site *site, struct path_set set, struct claim claim, struct trial *trial)
{
    return try_each(site, set, true, claim, trial) ||
           (path_set_has(set, CLASS_UNBOUNDED) &&
            site_try_class(site, CLASS_UNBOUNDED, claim, trial)) ||
           try_each(site, set, false, claim, trial);
}
