foreach(module audit bridge channel cli demo dns http io kit learn relay secrets supervisor tls upstream)
  add_subdirectory(${module})
endforeach()
