# With POSTERN_FUZZ each target is a fuzzer, fuzz_NAME. Otherwise it is a test that replays its seeds.
file(GLOB seed_sources CONFIGURE_DEPENDS seeds/*.py seeds/*.txt)
add_custom_command(OUTPUT seeds.stamp
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests:${CMAKE_CURRENT_SOURCE_DIR}
          /usr/bin/python3 -B -m seeds ${CMAKE_CURRENT_BINARY_DIR}/seeds
  COMMAND ${CMAKE_COMMAND} -E touch seeds.stamp
  DEPENDS ${seed_sources})
add_custom_target(fuzz_seeds ALL DEPENDS seeds.stamp)

if(POSTERN_FUZZ)
  # With UBSan's checks as well, these two take Clang longer than all the rest.
  target_compile_options(llhttp PRIVATE -fno-sanitize=undefined)
  target_compile_options(nghttp2 PRIVATE -fno-sanitize=undefined)
  add_compile_options(-fno-sanitize=fuzzer-no-link) # the checks' own branches are no progress
endif()

add_library(harness OBJECT fuzz.c)
target_include_directories(harness PUBLIC .)
target_link_libraries(harness PUBLIC base strict_warnings)

# fuzz_target(NAME [SOURCES ...] USES ...) builds NAME.c.
function(fuzz_target name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  if(POSTERN_FUZZ)
    set(program fuzz_${name})
    add_executable(${program} ${name}.c)
    target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  else()
    set(program replay_${name})
    add_executable(${program} ${name}.c replay.c)
    add_test(NAME fuzz_${name} COMMAND ${program} ${CMAKE_CURRENT_BINARY_DIR}/seeds/${name})
  endif()
  target_sources(${program} PRIVATE ${arg_SOURCES})
  target_link_libraries(${program} PRIVATE harness ${arg_USES})
  add_dependencies(${program} fuzz_seeds)
endfunction()

# A whole supervisor or worker, with the network, the clock, TLS and the kernel replaced.
set(stand_ins rig/no_kernel.c rig/plain_tls.c rig/supervisor.c rig/worker.c rig/world.c)
set_source_files_properties(${stand_ins} PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
add_library(rig OBJECT ${stand_ins} rig/script.c rig/transcript.c)
target_link_libraries(rig PUBLIC harness relay supervisor PRIVATE nghttp2)
foreach(function alloc_keep_reserve fdatasync fsync getsockname getsockopt loop_run random_fill
                 resolver_lookup socket_dial time uv_hrtime uv_now uv_process_kill uv_signal_start
                 uv_spawn uv_timer_start)
  target_link_options(rig INTERFACE LINKER:--wrap=${function})
endforeach()

fuzz_target(api SOURCES policies.c USES rig)
fuzz_target(channel USES rig)
fuzz_target(config SOURCES policies.c USES kit rules)
fuzz_target(dns USES dns upstream PkgConfig::ldns)
fuzz_target(exchange SOURCES exchange_rules.c USES rig -Wl,--wrap=needles_new,--wrap=policy_parse)
fuzz_target(fleet SOURCES policies.c USES fleet)
fuzz_target(hello USES ca tls wolfssl)
fuzz_target(names USES rules)
fuzz_target(packets USES rig)
fuzz_target(streams SOURCES policies.c USES audit aws http learn llhttp mask)
fuzz_target(verify USES verify)
