"""`python -m metaderm`."""

from metaderm.cli.main import main

main()
