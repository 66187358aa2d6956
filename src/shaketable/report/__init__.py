"""The offline report. It shows what analysis found, and computes nothing."""
