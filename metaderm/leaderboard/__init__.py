"""From folders of records to ranked tables. No torch."""
