postern_module(supervisor
  SOURCES api_events.c api_gateway.c api_sandboxes.c api_views.c assignments.c briefing.c call.c
          child.c control.c fleet.c hook.c inputs.c jobs.c narrowing.c notify.c privileges.c registry.c reload.c roster.c
          routes.c saved.c supervisor.c tokens.c upkeep.c visits.c
  USES audit base bridge ca channel dns fleet http io rules secrets tls
  HIDES aws PkgConfig::libcap)
