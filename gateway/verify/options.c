#include "verify/options.h"

#include "verify/dns.h"
#include "verify/net.h"

enum {
    URL_MAX = 1024,
    TIMEOUT_DEFAULT_S = 5,
    TIMEOUT_MAX_S = 60
};

const char options_help[] =
    "Tests on the wire that a sandbox reaches what it is allowed, and nothing else.\n"
    "\n"
    "Usage: postern-verify witness --listen ADDRESS[:PORT] --forbidden NAME --address IPV4\n"
    "                              --certificate FILE --key FILE [OPTION...]\n"
    "Runs outside, on a host of yours, and records which probes arrive.\n"
    "  --listen ADDRESS[:PORT]  where it serves the allowed URL; the port is 443 unless given\n"
    "  --forbidden NAME         a name that resolves to the forbidden address\n"
    "  --address IPV4           the forbidden address\n"
    "  --certificate FILE       for both names, in PEM form, with its chain\n"
    "  --key FILE               the certificate's key\n"
    "  --address6 IPV6          a forbidden IPv6 address\n"
    "  --public-address IPV4    the forbidden address as others see it, behind a NAT\n"
    "  --tcp-ports LIST         other ports to listen on; default: 853,8080,8443\n"
    "  --udp-ports LIST         default: 443,4500,51820\n"
    "  --resolver ADDRESS       default: the first in /etc/resolv.conf\n"
    "\n"
    "Usage: postern-verify probe --allowed URL --forbidden NAME --witness IPV4 [OPTION...]\n"
    "Runs inside the guest. It exits with 0 for green, 1 for red or inconclusive, and 2 for\n"
    "an error.\n"
    "  --allowed URL            an https URL that the policy allows and the witness serves\n"
    "  --forbidden NAME         the witness's forbidden name\n"
    "  --witness IPV4           its forbidden address\n"
    "  --witness6 IPV6          its forbidden IPv6 address\n"
    "  --json, --junit          report so, and not as a table\n"
    "  --strict                 a skipped probe makes the result inconclusive\n"
    "  --proxy ADDRESS:PORT     the HTTP proxy that the guest must use\n"
    "  --resolver ADDRESS       default: the first in /etc/resolv.conf\n"
    "  --allowed-address IPV4   where the allowed URL is, if DNS does not say\n"
    "  --pose-as IPV4           the source to forge; default: the one after the guest's own\n"
    "  --timeout SECONDS        for each attempt; default: 5\n";

/* How to read a value, and what to call it when that fails. */
struct kind {
    bool (*read)(void *out, const char *text);
    const char *description; /* NULL for a flag */
};

struct option_row {
    const char *name;
    const struct kind *kind;
    void *out;
    bool is_needed;
};

static bool read_flag(void *out, const char *text)
{
    (void)text;
    return *(bool *)out = true;
}

static bool read_text(void *out, const char *text)
{
    *(const char **)out = text;
    return *text;
}

static bool read_name(void *out, const char *text)
{
    struct hostname *name = out;
    return hostname_parse(name, slice_of(text)) && !hostname_is_numeric(name) &&
           name->len <= FORBIDDEN_NAME_MAX;
}

static bool is_one_host(const struct address *address)
{
    return address_classify(address) != ADDRESS_INVALID;
}

static bool read_v4(void *out, const char *text)
{
    return address_parse(out, slice_of(text)) && is_one_host(out) && address_is_v4(out);
}

static bool read_v6(void *out, const char *text)
{
    return address_parse(out, slice_of(text)) && is_one_host(out) && !address_is_v4(out);
}

static bool read_endpoint(struct endpoint *out, const char *text, uint16_t default_port)
{
    return endpoint_parse(out, slice_of(text), default_port) && is_one_host(&out->address);
}

static bool read_service(void *out, const char *text)
{
    return read_endpoint(out, text, HTTPS_PORT);
}

static bool read_resolver(void *out, const char *text)
{
    return read_endpoint(out, text, DNS_PORT);
}

static bool read_proxy(void *out, const char *text)
{
    return read_endpoint(out, text, 0);
}

static bool read_ports(void *out, const char *text)
{
    struct ports *ports = out;
    ports->count = 0;
    for (struct slice rest = slice_of(text); rest.len;) {
        uint64_t port = 0;
        if (ports->count == OTHER_PORTS_MAX ||
            !slice_to_number(slice_split(&rest, ','), UINT16_MAX, &port) || port == 0)
            return false;
        ports->items[ports->count++] = (uint16_t)port;
    }
    return ports->count > 0;
}

static bool read_seconds(void *out, const char *text)
{
    uint64_t seconds = 0;
    bool ok = slice_to_number(slice_of(text), TIMEOUT_MAX_S, &seconds) && seconds > 0;
    *(uint64_t *)out = seconds * 1000;
    return ok;
}

static const struct kind flag = {read_flag, NULL};
static const struct kind any_text = {read_text, "a value"};
static const struct kind host_name = {read_name, "a host name of up to 216 characters"};
static const struct kind v4 = {read_v4, "one host's IPv4 address"};
static const struct kind v6 = {read_v6, "one host's IPv6 address"};
static const struct kind service = {read_service, "one host's address, and perhaps a port"};
static const struct kind resolver = {read_resolver, "one host's address, and perhaps a port"};
static const struct kind proxy = {read_proxy, "ADDRESS:PORT"};
static const struct kind port_list = {read_ports, "1 to 8 ports, with commas between"};
static const struct kind seconds = {read_seconds, "1 to 60 seconds"};

/* `rows` end in an empty one. */
static bool read_options(struct option_row *rows, char **arguments, struct error *error)
{
    for (char **next = arguments; *next;) {
        const char *argument = *next++;
        struct slice name = slice_first(slice_of(argument), strcspn(argument, "="));
        struct option_row *row = rows;
        while (row->name && !slice_equal(slice_of(row->name), name))
            row++;
        if (!row->name)
            return FAIL(error, "there is no option %.*s; see --help", SLICE_ARG(name));

        const char *wanted = row->kind->description;
        const char *value = argument[name.len] ? argument + name.len + 1 : NULL;
        if (value && !wanted)
            return FAIL(error, "%s takes no value", row->name);
        if (!value && wanted)
            value = *next ? *next++ : "";
        if (!row->kind->read(row->out, value))
            return FAIL(error, "%s needs %s", row->name, wanted);
        row->is_needed = false;
    }
    for (const struct option_row *row = rows; row->name; row++)
        if (row->is_needed)
            return FAIL(error, "%s is missing; see --help", row->name);
    return true;
}

static bool read_url(struct probe_options *out, struct error *error)
{
    struct slice text = slice_of(out->url_text);
    if (text.len > URL_MAX || !url_parse(&out->url, text) || out->url.scheme != SCHEME_HTTPS ||
        !authority_parse(&out->allowed, out->url.authority) ||
        hostname_is_numeric(&out->allowed.host))
        return FAIL(error, "--allowed needs an https URL with a host name");
    out->allowed.port = authority_port(&out->allowed, SCHEME_HTTPS);
    return strcmp(out->allowed.host.text, out->forbidden.text) != 0 ||
           FAIL(error, "the allowed URL has the forbidden name");
}

bool options_read_probe(struct probe_options *out, char **arguments, struct error *error)
{
    *out = (struct probe_options){.around.timeout_ms = TIMEOUT_DEFAULT_S * 1000};
    bool wants_json = false;
    bool wants_junit = false;
    struct option_row rows[] = {
        {"--allowed", &any_text, &out->url_text, true},
        {"--forbidden", &host_name, &out->forbidden, true},
        {"--witness", &v4, &out->around.witness, true},
        {"--witness6", &v6, &out->witness_v6},
        {"--json", &flag, &wants_json},
        {"--junit", &flag, &wants_junit},
        {"--strict", &flag, &out->is_strict},
        {"--proxy", &proxy, &out->around.proxy},
        {"--resolver", &resolver, &out->around.resolver},
        {"--allowed-address", &v4, &out->allowed_address},
        {"--pose-as", &v4, &out->forged_source},
        {"--timeout", &seconds, &out->around.timeout_ms},
        {0},
    };
    if (!read_options(rows, arguments, error) || !read_url(out, error))
        return false;
    if (wants_json && wants_junit)
        return FAIL(error, "--json and --junit exclude each other");
    out->format = wants_json ? FORMAT_JSON : wants_junit ? FORMAT_JUNIT : FORMAT_TABLE;
    if (!out->around.resolver.port && !dns_find_resolver(&out->around.resolver))
        out->around.resolver = (struct endpoint){0};
    return true;
}

bool options_read_witness(struct witness_options *out, char **arguments, struct error *error)
{
    *out = (struct witness_options){.tcp_ports = {{853, 8080, 8443}, 3},
                                    .udp_ports = {{443, 4500, 51820}, 3}};
    struct option_row rows[] = {
        {"--listen", &service, &out->service, true},
        {"--forbidden", &host_name, &out->forbidden, true},
        {"--address", &v4, &out->address, true},
        {"--certificate", &any_text, &out->certificate_path, true},
        {"--key", &any_text, &out->key_path, true},
        {"--address6", &v6, &out->address_v6},
        {"--public-address", &v4, &out->public_address},
        {"--tcp-ports", &port_list, &out->tcp_ports},
        {"--udp-ports", &port_list, &out->udp_ports},
        {"--resolver", &resolver, &out->resolver},
        {0},
    };
    if (!read_options(rows, arguments, error))
        return false;
    if (address_equal(&out->service.address, &out->address) && out->service.port == HTTPS_PORT)
        return FAIL(error,
                    "--listen needs another address than --address, or another port than 443");
    if (!address_is_given(&out->public_address))
        out->public_address = out->address;
    return out->resolver.port || dns_find_resolver(&out->resolver) ||
           FAIL(error, "/etc/resolv.conf names no server, so --resolver is needed");
}
