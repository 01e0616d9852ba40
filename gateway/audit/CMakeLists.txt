postern_module(audit
  SOURCES fold.c follow.c line.c log.c metrics.c reader.c record.c segments.c store.c
  USES base io rules)
