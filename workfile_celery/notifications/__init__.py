"""What notifications keep in Redis: templates, categories, preferences, the log and the inboxes."""
