"""Results as plain data, then as terminal tables or one HTML page."""
