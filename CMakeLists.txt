cmake_minimum_required(VERSION 3.22)
project(postern VERSION 0.1.0 LANGUAGES C)

option(POSTERN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(POSTERN_WERROR "Treat warnings as errors" ON)
option(POSTERN_TESTS "Build the unit tests" OFF)
set(POSTERN_THIRD_PARTY ${PROJECT_SOURCE_DIR}/build/third-party
    CACHE PATH "Where the pinned libraries are built")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Flags.cmake)
include(cmake/Libraries.cmake)
include(cmake/Module.cmake)
add_compile_definitions(POSTERN_VERSION="${PROJECT_VERSION}")

add_subdirectory(base)
add_subdirectory(rules)
add_subdirectory(ca)
add_subdirectory(gateway)
add_subdirectory(appliance-image/packaging)

if(POSTERN_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
