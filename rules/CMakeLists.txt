postern_module(rules
  SOURCES address.c config.c config_control.c config_proxy.c config_sandboxes.c hostname.c judge.c lint.c path.c
          policy.c policy_read.c policy_write.c reason.c setting.c setting_host.c slots.c syntax.c url.c
          diff.c diff_compare.c diff_config.c diff_example.c diff_grants.c diff_hosts.c
          diff_paths.c diff_requests.c diff_sets.c diff_site.c
  USES base PkgConfig::jansson
  HIDES PkgConfig::libconfig wolfssl)
