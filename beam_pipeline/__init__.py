"""The Beam jobs that prepare and score data. Each folder imports only those before it in docs/architecture.md."""
