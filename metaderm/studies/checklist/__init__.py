"""`metaderm train checklist`."""
