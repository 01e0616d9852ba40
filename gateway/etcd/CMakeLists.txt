set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
find_program(PROTOC_C protoc-c REQUIRED)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/etcd.pb-c.c ${generated}/etcd.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --c_out=${generated} etcd.proto
  DEPENDS etcd.proto)
add_library(etcd_messages STATIC ${generated}/etcd.pb-c.c)
target_include_directories(etcd_messages SYSTEM PUBLIC ${generated})
target_link_libraries(etcd_messages PUBLIC PkgConfig::libprotobuf-c)

postern_module(etcd SOURCES calls.c link.c txn.c USES base http io rules upstream HIDES etcd_messages)
