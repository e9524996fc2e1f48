"""One module for each `model_type` of a config.json. Each exports its class as `FAMILY`."""
