foreach(module audit aws bridge channel cli demo dhcp dns etcd fleet http io kit learn mask relay run
               secrets supervisor tls upstream verify)
  add_subdirectory(${module})
endforeach()
