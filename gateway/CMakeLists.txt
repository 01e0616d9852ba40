foreach(module audit aws bridge channel cli demo dhcp dns http io kit learn mask relay secrets
               supervisor tls upstream)
  add_subdirectory(${module})
endforeach()
