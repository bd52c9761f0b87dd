"""The service: cycles in over MQTT, predictions and alerts out."""
