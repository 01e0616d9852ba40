/* `dhcp`: what guests are told besides their address. */
#include "rules/config_parts.h"

enum {
    DEFAULT_BITS = 24,
    DEFAULT_LEASE_MS = 3600 * 1000,
    LEASE_MIN_S = 10
};

static unsigned read_netmask(struct reader *reader, setting s)
{
    struct address mask;
    if (!s)
        return DEFAULT_BITS;
    if (address_parse(&mask, setting_word(reader, s)) && address_is_v4(&mask))
        for (unsigned bits = 1; bits <= 32; bits++)
            if (address_v4_number(&mask) == UINT32_MAX << (32 - bits))
                return bits;
    reader_fail(reader, s, "\"netmask\" must be one such as \"255.255.255.0\"");
    return DEFAULT_BITS;
}

void config_read_dhcp(struct reader *reader, setting s, struct dhcp_settings *dhcp)
{
    bool is_flag = s && config_setting_type(s) == CONFIG_TYPE_BOOL;
    dhcp->is_required = s && (!is_flag || setting_bool(reader, s));
    dhcp->is_on = !s || dhcp->is_required;
    if (!is_flag)
        setting_check_group(reader, s, "netmask router dns lease");
    dhcp->prefix_bits = read_netmask(reader, setting_member(s, "netmask"));

    setting router = setting_member(s, "router");
    dhcp->has_router = router != NULL;
    if (router)
        dhcp->router = config_read_unicast(reader, router);
    else if (dhcp->prefix_bits > 30)
        reader_fail(reader, s,
                    "so small a subnet has no room for a router; name one in \"router\"");

    setting dns = setting_member(s, "dns");
    dhcp->dns_count = size_min(setting_item_count(dns), COUNT_OF(dhcp->dns));
    if (dns && (dhcp->dns_count == 0 || dhcp->dns_count < setting_item_count(dns)))
        reader_fail(reader, dns, "\"dns\" takes 1 to %zu addresses", COUNT_OF(dhcp->dns));
    for (size_t i = 0; i < dhcp->dns_count; i++)
        dhcp->dns[i] = config_read_unicast(reader, setting_item(dns, i));

    setting lease = setting_member(s, "lease");
    uint64_t seconds = setting_duration(reader, lease, DEFAULT_LEASE_MS) / 1000;
    if (seconds < LEASE_MIN_S || seconds > INT32_MAX)
        reader_fail(reader, lease, "\"lease\" is from 10s to 24855d");
    dhcp->lease_s = (uint32_t)seconds;
}
