"""MLflow folders: by the engine for their flavour if there is one, and otherwise through MLflow itself."""
