# The libraries: wolfSSL, nghttp2 and llhttp from pinned source, the rest from the system.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
foreach(library com_err ext2fs jansson ldns libcap libconfig libmnl libnftables libprotobuf-c
                libpsl libseccomp libuv yaml-0.1 zlib)
  pkg_check_modules(${library} REQUIRED QUIET IMPORTED_TARGET ${library})
endforeach()

set(builder ${PROJECT_SOURCE_DIR}/scripts/build-third-party)
execute_process(COMMAND ${builder} ${POSTERN_THIRD_PARTY} COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${builder})

add_library(wolfssl STATIC IMPORTED)
set_target_properties(wolfssl PROPERTIES
  IMPORTED_LOCATION ${POSTERN_THIRD_PARTY}/lib/libwolfssl.a
  INTERFACE_INCLUDE_DIRECTORIES ${POSTERN_THIRD_PARTY}/include
  INTERFACE_COMPILE_DEFINITIONS WOLFSSL_USE_OPTIONS_H
  INTERFACE_LINK_LIBRARIES "m;Threads::Threads")

set(llhttp ${POSTERN_THIRD_PARTY}/src/nghttp2/third-party/llhttp)
add_library(llhttp STATIC ${llhttp}/src/api.c ${llhttp}/src/http.c ${llhttp}/src/llhttp.c)
target_include_directories(llhttp SYSTEM PUBLIC ${llhttp}/include)

set(nghttp2 ${POSTERN_THIRD_PARTY}/src/nghttp2/lib)
file(GLOB nghttp2_sources ${nghttp2}/*.c)
add_library(nghttp2 STATIC ${nghttp2_sources})
target_include_directories(nghttp2 SYSTEM PUBLIC ${nghttp2}/includes)
target_compile_definitions(nghttp2
  PUBLIC NGHTTP2_STATICLIB
  PRIVATE BUILDING_NGHTTP2 HAVE_ARPA_INET_H HAVE_CLOCK_GETTIME HAVE_DECL_CLOCK_MONOTONIC
          HAVE_NETINET_IN_H)
