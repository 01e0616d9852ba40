postern_module(secrets
  SOURCES command.c entry.c feed.c fetch.c jwt.c keyring.c material.c mint.c revocations.c
          rotations.c source.c tokens.c
  USES base http io rules upstream
  HIDES aws tls wolfssl)
