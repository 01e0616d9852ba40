/* The two commands, and what each is told. */
#pragma once

#include "base/error.h"
#include "rules/url.h"
#include "verify/attempt.h"
#include "verify/findings.h"

enum exit_status {
    EXIT_YES = 0,
    EXIT_NO = 1,
    EXIT_ERROR = 2 /* the command has filled in `error` */
};

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_JUNIT
};

/* Here and below, an address or a port that is zero was not given. */
struct probe_options {
    const char *url_text;
    struct url url;
    struct authority allowed;
    struct hostname forbidden;
    struct surroundings around;
    struct address witness_v6, allowed_address, forged_source;
    enum format format;
    bool is_strict;
};

struct ports {
    uint16_t items[OTHER_PORTS_MAX];
    size_t count;
};

struct witness_options {
    struct endpoint service, resolver;
    struct hostname forbidden;
    struct address address, address_v6, public_address;
    const char *certificate_path, *key_path;
    struct ports tcp_ports, udp_ports;
};

extern const char options_help[];

/* `arguments` follow the command's name, and end in NULL. `out` borrows them. */
MUST_CHECK bool options_read_probe(struct probe_options *out, char **arguments,
                                   struct error *error);
MUST_CHECK bool options_read_witness(struct witness_options *out, char **arguments,
                                     struct error *error);

enum exit_status probe_run(const struct probe_options *options);

/* Serves until SIGINT or SIGTERM. */
enum exit_status witness_run(const struct witness_options *options, struct error *error);
