/* Telling a service manager how things stand, by systemd's protocol. Without one it does nothing.
 */
#pragma once

/* `state` is lines such as "READY=1". */
void notify(const char *state);

/* To be called each second. */
void notify_alive(void);
