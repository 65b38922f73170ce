"""The lender's policy: cutoff, rules, reason texts and notice."""
