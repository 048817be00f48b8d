"""What every layer needs: errors, settings, compilation, threads, progress and safe writing."""
