postern_module(relay
  SOURCES admit.c budget.c caps.c changes.c confine.c drops.c exchange.c exchange_credentials.c
          exchange_reply.c exchange_request.c exchange_review.c exchange_signing.c guest.c internal.c leases.c names.c
          records.c relay.c rewrite.c sandbox.c secrets.c upload.c visit.c worker.c
  USES audit aws base ca channel dhcp dns http io mask rules tls upstream
  HIDES PkgConfig::libcap PkgConfig::libmnl PkgConfig::libseccomp)
