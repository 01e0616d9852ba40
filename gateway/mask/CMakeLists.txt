postern_module(mask
  SOURCES decoder.c forms.c framing.c masker.c needles.c screen.c
  USES base http rules
  HIDES PkgConfig::zlib)
