"""`metaderm train taxonomy`."""
