postern_module(fleet
  SOURCES census.c entries.c keys.c mirror.c proposal.c proposal_check.c proposal_commit.c
          session.c shelf.c
  USES base ca etcd io rules tls)
