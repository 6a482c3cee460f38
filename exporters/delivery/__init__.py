"""The one queue and retry policy behind OTLP export, notifications and the stop hook."""
