postern_module(aws SOURCES canonical.c chunks.c key.c plan.c sigv4.c USES base http rules HIDES wolfssl)
