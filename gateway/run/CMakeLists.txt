postern_module(run
  SOURCES aliases.c covers.c environment.c gateway.c grants.c init.c job.c link.c plan.c refusals.c
          restrict.c run.c view.c
  USES base rules
  HIDES audit bridge ca io secrets supervisor PkgConfig::libcap PkgConfig::libconfig
        PkgConfig::libseccomp)
