postern_module(base SOURCES alloc.c arena.c buffer.c encode.c error.c file.c guarded.c map.c random.c slice.c)
