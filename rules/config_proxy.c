/* `upstream.proxy`: a URL alone, or a group. */
#include "rules/config_parts.h"

static void read_url(struct reader *reader, setting s, struct proxy *proxy)
{
    struct slice text = setting_word(reader, s);
    if (scheme_strip(&text) == SCHEME_HTTPS)
        reader_fail(reader, s,
                    "the proxy is reached over http://; TLS to origins runs inside that");
    if (slice_has_any(text, "@"))
        reader_fail(reader, s, "the proxy's login goes in \"user\" and \"secret\", not in its URL");
    if (slice_ends_with(text, S("/")))
        text.len--;

    struct authority authority = {0};
    struct endpoint endpoint;
    if (endpoint_parse(&endpoint, text, 0)) {
        proxy->host = arena_copy(reader->arena, slice_of(address_text(&endpoint.address).text));
        proxy->port = endpoint.port;
    } else if (authority_parse(&authority, text) && authority.port) {
        proxy->host = arena_copy(reader->arena, hostname_slice(&authority.host));
        proxy->port = authority.port;
    } else {
        reader_fail(reader, s,
                    "expected a proxy with its port, such as \"http://proxy.example.com:3128\"");
    }
}

static void read_login(struct reader *reader, setting group, struct config *config)
{
    struct proxy *proxy = &config->upstream.proxy;
    setting user = setting_member(group, "user");
    setting secret = setting_member(group, "secret");
    if (!user != !secret)
        reader_fail(reader, group,
                    "a proxy login needs both \"user\" and \"secret\", its password");

    proxy->user = setting_word(reader, user);
    if (slice_has_any(proxy->user, ":"))
        reader_fail(reader, user, "\"user\" is the name alone, which cannot hold \":\"");
    if (secret)
        proxy->secret = config_require_secret(reader, config, setting_word(reader, secret),
                                              setting_line(secret));
    if (proxy->secret && proxy->secret->kind != SECRET_PLAIN)
        reader_fail(reader, secret, "the proxy's password must be a plain secret");
}

void config_read_proxy(struct reader *reader, setting s, struct config *config)
{
    struct proxy *proxy = &config->upstream.proxy;
    if (!s)
        return;
    if (!config_setting_is_group(s)) {
        read_url(reader, s, proxy);
        return;
    }
    setting_check_group(reader, s, "url user secret except by_address");
    read_url(reader, setting_require(reader, s, "url"), proxy);
    read_login(reader, s, config);
    proxy->by_address = setting_bool(reader, setting_member(s, "by_address"));

    setting except = setting_member(s, "except");
    proxy->exception_count = setting_item_count(except);
    proxy->exceptions = ARENA_NEW(reader->arena, struct host_pattern, proxy->exception_count);
    for (size_t i = 0; i < proxy->exception_count; i++)
        proxy->exceptions[i] = setting_host(reader, setting_item(except, i), true);
}
