postern_module(tls SOURCES context.c files.c hello.c mutual.c session.c subject.c
  USES base HIDES wolfssl)
