postern_module(channel SOURCES channel.c settings.c usage.c USES base io rules)
