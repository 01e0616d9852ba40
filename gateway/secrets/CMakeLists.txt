postern_module(secrets SOURCES secret.c vault.c USES base rules)
