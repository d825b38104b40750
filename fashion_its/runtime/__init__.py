"""The machine: devices, hosts, precision, files and caches."""
