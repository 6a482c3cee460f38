"""What becomes of findings: alerts, incidents and stops."""
