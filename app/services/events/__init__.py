"""The event feed, and its delivery to webhooks."""
