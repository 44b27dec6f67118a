"""Gemini's protocol, which Gemini CLI speaks."""
