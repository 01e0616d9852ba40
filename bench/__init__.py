"""Postern's CPU time beside that of other proxies doing the same work, and what sandboxes cost."""
