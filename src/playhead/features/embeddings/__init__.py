"""Generators that place users and items in one space, fitted on a snapshot."""
