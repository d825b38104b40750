"""The machine: devices, hosts, precision and random numbers."""
