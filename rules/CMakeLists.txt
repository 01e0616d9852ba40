postern_module(rules
  SOURCES address.c binding.c binding_read.c catalog.c config.c config_caps.c config_control.c
          config_dhcp.c config_fleet.c config_proxy.c fleet_file.c
          config_sandboxes.c config_secrets.c config_source.c definition.c grant.c inbound.c
          seating.c secret.c
          digest.c hostname.c json.c judge.c lint.c objection.c path.c policy.c policy_read.c
          policy_write.c reason.c setting.c setting_host.c setting_json.c shortlist.c slots.c
          standing.c syntax.c url.c
          diff.c diff_compare.c diff_config.c diff_example.c diff_grants.c diff_hosts.c
          diff_paths.c diff_requests.c diff_sets.c diff_shortcut.c diff_site.c
          lint_limits.c lint_wildcard.c preset.c preset_arguments.c preset_expand.c preset_merge.c
  USES base PkgConfig::jansson
  HIDES PkgConfig::libconfig PkgConfig::libpsl wolfssl)

# Each file in presets/ reaches preset.c as a row of a table: its name, and its text.
file(GLOB preset_paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/presets/*.cfg)
list(TRANSFORM preset_paths REPLACE "^.*/(.*)\\.cfg$" "\\1" OUTPUT_VARIABLE preset_names)
list(SORT preset_names)
foreach(name ${preset_names})
  postern_embed(text ${PROJECT_SOURCE_DIR}/presets/${name}.cfg)
  string(APPEND preset_rows "{\"${name}\", (const unsigned char[]){${text}0}},\n")
endforeach()
file(CONFIGURE OUTPUT generated/rules/preset_files.h CONTENT "${preset_rows}")
target_include_directories(rules PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
