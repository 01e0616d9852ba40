/* `control`: where the API listens, who may call it, and the most that it may grant. */
#include "rules/config_parts.h"

enum {
    SOCKET_PATH_MAX = 107 /* sockaddr_un */
};

static void read_callers(struct reader *reader, setting group, struct config *config)
{
    struct words admins = setting_words(reader, setting_member(group, "admins"));
    struct words readers = setting_words(reader, setting_member(group, "readers"));
    if (admins.count + readers.count == 0)
        reader_fail(reader, group,
                    "\"listen\" needs \"admins\" or \"readers\": the common names of the "
                    "certificates that may call");
    for (size_t i = 0; i < readers.count; i++)
        if (words_contain(admins, readers.items[i]))
            reader_fail(reader, setting_member(group, "readers"),
                        "%s is both an admin and a reader", readers.items[i].data);
    config->control.admins = admins;
    config->control.readers = readers;
}

static void read_listener(struct reader *reader, setting group, struct config *config)
{
    static const char *const parts[] = {"certificate", "key", "client_ca", "admins", "readers"};
    setting listen = setting_member(group, "listen");
    for (size_t i = 0; !listen && i < COUNT_OF(parts); i++)
        if (setting_member(group, parts[i]))
            reader_fail(reader, setting_member(group, parts[i]), "\"%s\" needs \"listen\"",
                        parts[i]);
    if (!listen)
        return;

    if (!endpoint_parse(&config->control.listen, setting_word(reader, listen), 0))
        reader_fail(reader, listen,
                    "\"listen\" is an address and a port, such as \"198.51.100.1:7443\" or "
                    "\"[::]:7443\"");
    config->control.certificate =
        config_read_path(reader, config, setting_require(reader, group, "certificate"), NULL);
    config->control.key =
        config_read_path(reader, config, setting_require(reader, group, "key"), NULL);
    config->control.client_ca =
        config_read_path(reader, config, setting_require(reader, group, "client_ca"), NULL);
    read_callers(reader, group, config);
}

void config_read_control(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group,
                        "socket ceiling listen certificate key client_ca admins readers");
    setting socket = setting_member(group, "socket");
    config->control_socket = config_read_path(reader, config, socket, "/run/postern/control.sock");
    if (strlen(config->control_socket) > SOCKET_PATH_MAX)
        reader_fail(reader, socket, "the socket's path %s is longer than the %d bytes allowed",
                    config->control_socket, SOCKET_PATH_MAX);

    setting ceiling = setting_member(group, "ceiling");
    if (ceiling)
        config->control.ceiling = config_require_policy(
            reader, config, setting_word(reader, ceiling), setting_line(ceiling));
    read_listener(reader, group, config);
}
