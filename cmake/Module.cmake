# postern_module(NAME SOURCES ... [USES ...] [HIDES ...])
#
# Makes the current folder a library whose headers are included as "NAME/header.h". That prefix is
# a link in a folder of the module's own, so it resolves only for targets that name the module, and
# an include against the grain fails the build. USES are passed on to dependents; HIDES are not.
function(postern_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;HIDES")
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)

  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC ${include_root})
  target_link_libraries(${name} PUBLIC ${arg_USES} PRIVATE ${arg_HIDES} strict_warnings)
endfunction()

# postern_embed(VARIABLE FILE)
#
# Sets VARIABLE to the file's bytes as the body of a C array, and configures again when they change.
function(postern_embed variable path)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${bytes}")
  set(${variable} "${bytes}" PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endfunction()
