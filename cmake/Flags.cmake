# Warnings, hardening and sanitizers.
include(CheckCCompilerFlag)
include(CheckIPOSupported)
include(CheckPIESupported)

# No build type defines NDEBUG: assertions guard invariants, and a broken one must close the wire.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_MINSIZEREL "-Os")

add_library(strict_warnings INTERFACE)
target_compile_options(strict_warnings INTERFACE
  -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wvla -Wundef -Wwrite-strings -Wstrict-prototypes
  -Wmissing-prototypes -Wimplicit-fallthrough -Wno-missing-field-initializers
  $<$<BOOL:${POSTERN_WERROR}>:-Werror>)

check_pie_supported()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-fstack-protector-strong -fstack-clash-protection -fno-plt)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack LINKER:--as-needed)

# Clang only warns of a flag that is for another architecture.
set(CMAKE_REQUIRED_FLAGS -Werror)
foreach(flag -fcf-protection=full -mbranch-protection=standard)
  string(MAKE_C_IDENTIFIER "HAVE${flag}" supported)
  check_c_compiler_flag(${flag} ${supported})
  if(${supported})
    add_compile_options(${flag})
  endif()
endforeach()
unset(CMAKE_REQUIRED_FLAGS)

if(POSTERN_SANITIZE)
  add_compile_definitions(POSTERN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1)
  add_link_options(-fsanitize=address,undefined)
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3)

  # A request makes hundreds of calls to small functions in other files.
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

if(POSTERN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -g1)
endif()
