postern_module(ca
  SOURCES authority.c bundle.c install.c keystore.c layout.c leaf.c rootfs.c rootfs_folder.c
          rootfs_image.c seal.c store.c trust.c
  USES base
  HIDES wolfssl PkgConfig::ext2fs PkgConfig::com_err)

# The script is a file of its own, where shellcheck can read it, and reaches trust.c as an array.
postern_embed(script install.sh)
file(CONFIGURE OUTPUT generated/ca/install_script.h
  CONTENT "static const unsigned char install_script[] = {${script}};\n")
target_include_directories(ca PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
