postern_module(io
  SOURCES conn.c loop.c namespace.c outpost.c share.c socket.c
  USES base rules tls PkgConfig::libuv
  HIDES PkgConfig::libcap)
