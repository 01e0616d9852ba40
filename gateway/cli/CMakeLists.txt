postern_module(cli
  SOURCES
    api.c
    ca.c
    check.c
    cli.c
    command.c
    demo.c
    diff.c
    explain.c
    help.c
    options.c
    serve.c
    status.c
  USES base rules PkgConfig::jansson
  HIDES ca demo http io relay secrets supervisor)

add_executable(postern main.c)
target_link_libraries(postern PRIVATE cli strict_warnings)
set_target_properties(postern PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
