"""A run that stays in memory to take events and answer queries."""
