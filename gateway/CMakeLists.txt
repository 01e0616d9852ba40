foreach(module audit bridge channel cli demo dhcp dns http io kit learn relay secrets supervisor tls upstream)
  add_subdirectory(${module})
endforeach()
