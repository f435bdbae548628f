"""These modules connect over SSH. Only they import Fabric and Paramiko."""
