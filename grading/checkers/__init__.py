"""The three ways to check a task: Python checks, a verifier of the apps' state, and a Harbor reward."""
