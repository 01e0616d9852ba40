postern_module(rules
  SOURCES address.c config.c config_control.c config_proxy.c config_sandboxes.c hostname.c judge.c lint.c path.c
          policy.c policy_read.c policy_write.c reason.c setting.c setting_host.c slots.c syntax.c url.c
  USES base PkgConfig::jansson
  HIDES PkgConfig::libconfig wolfssl)
