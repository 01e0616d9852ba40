postern_module(bridge
  SOURCES bridge.c intake.c links.c netlink.c ports.c routes.c ruleset.c seats.c
  USES base io rules PkgConfig::libmnl
  HIDES PkgConfig::libnftables)
