"""Pure scoring: applications to PDs, scores, reasons and decisions."""
