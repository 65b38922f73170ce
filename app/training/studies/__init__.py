"""The model comparisons of the papers that Lendscore is based on, for any loan dataset."""
