"""The `llama` command, one module a subcommand."""
