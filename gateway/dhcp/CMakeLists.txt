postern_module(dhcp SOURCES dhcp.c USES base rules)
