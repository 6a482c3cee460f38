"""The wiring of inputs, engine, storage and exporters into a running service."""
