/* `caps`: how much of the gateway one sandbox may take, whatever its policy. */
#include <inttypes.h>

#include "rules/config_parts.h"

enum {
    COUNT_MAX = 1000000
};

static uint64_t read_size(struct reader *reader, setting group, const char *key, uint64_t min,
                          uint64_t fallback)
{
    setting s = setting_member(group, key);
    uint64_t size = s ? setting_size(reader, s) : fallback;
    if (s && size < min)
        reader_fail(reader, s, "\"%s\" must be at least %" PRIu64 "%s", key,
                    min / (min < MIB ? KIB : MIB), min < MIB ? "KiB" : "MiB");
    return size;
}

static unsigned read_count(struct reader *reader, setting group, const char *key, unsigned fallback)
{
    return setting_number(reader, setting_member(group, key), 1, COUNT_MAX, fallback);
}

void config_read_caps(struct reader *reader, setting group, struct caps *caps)
{
    setting_check_group(reader, group,
                        "connections handshakes_per_second certificates_per_second dns_per_second "
                        "audit_per_second memory total_memory");
    caps->connections = read_count(reader, group, "connections", 4096);
    caps->handshakes_per_second = read_count(reader, group, "handshakes_per_second", 500);
    caps->certificates_per_second = read_count(reader, group, "certificates_per_second", 100);
    caps->dns_per_second = read_count(reader, group, "dns_per_second", 500);
    caps->audit_per_second = read_size(reader, group, "audit_per_second", 4 * KIB, MIB);
    caps->memory = read_size(reader, group, "memory", 4 * MIB, 256 * MIB);
    caps->total_memory = read_size(reader, group, "total_memory", 4 * MIB, 0);
}
