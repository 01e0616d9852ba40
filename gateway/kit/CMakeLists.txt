postern_module(kit
  SOURCES credential.c document.c fields.c kit.c network.c
  USES base
  HIDES rules PkgConfig::yaml-0.1)
