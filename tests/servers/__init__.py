"""jobpool against the servers that people have: their logins, transports, topologies, versions."""
