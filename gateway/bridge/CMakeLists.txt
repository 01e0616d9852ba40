postern_module(bridge
  SOURCES bridge.c host.c intake.c links.c netlink.c ports.c repair.c routes.c ruleset.c seats.c
          veth.c
  USES base io rules PkgConfig::libmnl
  HIDES PkgConfig::libnftables)

postern_embed(rules ${CMAKE_CURRENT_SOURCE_DIR}/rules.nft)
file(CONFIGURE OUTPUT generated/bridge/rules_text.h
  CONTENT "static const unsigned char rules_text[] = {${rules}0};\n")
target_include_directories(bridge PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
