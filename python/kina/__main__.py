"""`python -m kina` is the `kina` command."""

from kina._command import main

main()
