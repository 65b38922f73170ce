"""Sending a share of live applications to a challenger, and comparing it with the champion."""
