# Of rules/ it takes names, addresses and URLs, and none of the shared libraries that the rest needs.
postern_module(verify
  SOURCES attempt.c dns.c findings.c forge.c http1.c http2.c judge.c ledger.c link.c listeners.c
          mark.c message.c net.c options.c plan.c plan_packets.c plan_requests.c probe.c
          report.c self_check.c service.c witness.c
  USES $<TARGET_FILE:rules> base
  HIDES llhttp nghttp2 wolfssl)
target_include_directories(verify PUBLIC $<TARGET_PROPERTY:rules,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(verify rules)

add_executable(postern-verify main.c)
target_link_libraries(postern-verify PRIVATE verify strict_warnings)
set_target_properties(postern-verify PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(POSTERN_STATIC_VERIFY "Link postern-verify statically, so that it runs in any guest" ON)
if(POSTERN_STATIC_VERIFY AND NOT POSTERN_SANITIZE)
  find_library(static_jansson libjansson.a HINTS ${jansson_LIBRARY_DIRS} REQUIRED)
  target_link_libraries(verify PRIVATE ${static_jansson})
  # CMake would add -pie, which undoes -static-pie.
  set_property(TARGET postern-verify PROPERTY POSITION_INDEPENDENT_CODE)
  target_compile_options(postern-verify PRIVATE -fPIE)
  # glibc only warns of a function that would load a library at run time.
  target_link_options(postern-verify PRIVATE -static-pie LINKER:--fatal-warnings)
else()
  target_link_libraries(verify PRIVATE PkgConfig::jansson)
endif()
