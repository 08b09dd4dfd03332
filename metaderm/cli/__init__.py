"""Commands. Each parses, calls one library function and prints."""
