"""Turning a conversation into a prompt."""
