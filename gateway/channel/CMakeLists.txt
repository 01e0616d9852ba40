postern_module(channel SOURCES channel.c settings.c usage.c visit.c USES base io rules)
