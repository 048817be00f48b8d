"""What proposes configs: `init`, its survey and its recipes, and `search`."""
