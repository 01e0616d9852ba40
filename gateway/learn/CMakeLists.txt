postern_module(learn
  SOURCES draft.c history.c inherit.c patterns.c render.c
  USES base rules PkgConfig::jansson
  HIDES PkgConfig::libconfig)
