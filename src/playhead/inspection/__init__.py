"""Importances, the leaderboard and the report: computed as data first, and then rendered."""
