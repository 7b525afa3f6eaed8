"""Those that only a run that computes needs: a dry run takes the binaries as they are."""
