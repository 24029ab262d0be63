"""The operator set. Importers compose everything else from these."""
