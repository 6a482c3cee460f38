"""What a coding agent's telemetry and its sessions on disk have in common."""
