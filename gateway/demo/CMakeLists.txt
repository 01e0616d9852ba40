postern_module(demo SOURCES demo.c stage.c vendor.c USES base HIDES bridge ca dns http io)
