postern_module(cli
  SOURCES
    api.c
    ca.c
    check.c
    cli.c
    command.c
    complete.c
    definition.c
    demo.c
    diff.c
    explain.c
    find.c
    fleet.c
    fleet_census.c
    fleet_change.c
    fleet_view.c
    help.c
    import_kit.c
    init.c
    learn.c
    listing.c
    log.c
    log_line.c
    manual.c
    options.c
    peer.c
    presets.c
    reload.c
    remote.c
    run.c
    sandbox.c
    secret.c
    serve.c
    status.c
    terminal.c
  USES base rules tls PkgConfig::jansson
  HIDES audit ca demo fleet http io learn kit relay run secrets supervisor)

postern_embed(starter ${PROJECT_SOURCE_DIR}/examples/starter.cfg)
file(CONFIGURE OUTPUT generated/cli/starter.h
  CONTENT "static const unsigned char starter[] = {${starter}};\n")
target_include_directories(cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

add_executable(postern main.c)
target_link_libraries(postern PRIVATE cli strict_warnings)
set_target_properties(postern PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
